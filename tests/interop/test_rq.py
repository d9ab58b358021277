from datetime import timedelta

import redis
from rq import Queue, Retry, Worker
from rq.command import send_shutdown_command
from rq.results import Result

import jobs
from harness import until


def test_a_worker_runs_retries_and_fails_jobs(server, spawn):
    connection = redis.Redis.from_url(server.url)
    queue = Queue(connection=connection)
    squares = [queue.enqueue(jobs.square, n) for n in range(5)]
    dependent = queue.enqueue(jobs.total, [1, 2, 3], depends_on=squares)
    scheduled = queue.enqueue_in(timedelta(seconds=1), jobs.square, 12)
    failing = queue.enqueue(jobs.refuse, "no stock", retry=Retry(max=2))
    assert (len(queue), dependent.get_status()) == (6, "deferred")

    process = spawn("rq", "worker", "--with-scheduler", "--url", server.url)
    done = [*squares, dependent, scheduled]
    until(lambda: all(job.is_finished for job in done), "the jobs to finish")
    assert [job.return_value() for job in done] == [0, 1, 4, 9, 16, 6, 144]
    assert set(queue.finished_job_registry.get_job_ids()) == {job.id for job in done}

    until(lambda: failing.is_failed, "the job to fail")
    assert queue.failed_job_registry.get_job_ids() == [failing.id]
    failure = failing.latest_result()
    assert failure.type == Result.Type.FAILED and "ValueError: no stock" in failure.exc_string

    # The worker is now blocked on the queue, and this call blocks on the stream of results.
    assert queue.enqueue(jobs.square, 7).latest_result(timeout=30).return_value == 49

    [worker] = Worker.all(connection)
    assert worker.failed_job_count == 3
    send_shutdown_command(connection, worker.name)
    # If the reply to RQ's UNSUBSCRIBE arrives before it has told its listening thread to stop,
    # that thread sleeps for a minute, and the worker waits for it.
    assert process.succeeds(extra_seconds=60)
    assert Worker.all(connection) == []
