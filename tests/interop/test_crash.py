"""Kills the server under a busy BullMQ queue. `node/crash.js` then accounts for every job."""

from pathlib import Path

import pytest
import redis

from harness import until

KILLS = 4
JOBS_BETWEEN_KILLS = 100


@pytest.mark.parametrize("durability", ["everysec", "always"])
def test_every_accepted_job_is_completed(serve, spawn, durability):
    server = serve(durability=durability)
    program = spawn("node", Path(__file__).parent / "node/crash.js", server.port)
    client = redis.Redis("127.0.0.1", server.port)

    def wait_for_a_busy_queue():
        def busy():
            assert program.running()
            completed = client.zcard("bull:work:completed")
            return completed >= goal and client.llen("bull:work:wait") > 0

        goal = client.zcard("bull:work:completed") + JOBS_BETWEEN_KILLS
        until(busy, "jobs to complete while others wait")

    for _ in range(KILLS):
        wait_for_a_busy_queue()
        server.crash_and_restart()
    wait_for_a_busy_queue()
    client.set("stop-adding", 1)
    assert program.succeeds()
