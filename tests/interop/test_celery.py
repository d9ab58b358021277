import pytest
from celery import chain, chord, group

import jobs
from harness import TIMEOUT_SECONDS, until


def test_a_worker_runs_a_canvas(server, spawn):
    app = jobs.app
    app.conf.update(broker_url=f"{server.url}/0", result_backend=f"{server.url}/1")
    flags = ["--broker", f"{server.url}/0", "--result-backend", f"{server.url}/1"]
    worker = spawn("celery", "--app", "jobs", *flags, "worker", "--concurrency", 2)
    square, total, refuse = (app.tasks[name] for name in ("square", "total", "refuse"))

    def outcome(work, **options):
        return work.apply_async(**options).get(timeout=TIMEOUT_SECONDS)

    assert outcome(group(square.s(n) for n in range(20))) == [n * n for n in range(20)]
    assert outcome(chord([square.s(n) for n in range(10)], total.s())) == 285
    assert outcome(chain(square.s(3), square.s())) == 81
    assert outcome(square.s(5), countdown=0.2) == 25
    with pytest.raises(ValueError, match="no stock"):
        outcome(refuse.s("no stock"))

    # Remote control goes by pub/sub, and its replies by a list.
    [stats] = until(app.control.inspect(limit=1).stats, "the worker to report").values()
    assert stats["total"] == {"square": 33, "total": 1, "refuse": 1}
    app.control.shutdown()
    assert worker.succeeds()
