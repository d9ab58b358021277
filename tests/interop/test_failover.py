"""Sentinel clients find the new primary of the group that `deploy/local.sh` starts."""

import time
from contextlib import suppress
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.exceptions import MasterDownError
from redis.retry import Retry

from harness import until
from machines import PASSWORD, Machines

HERE = Path(__file__).parent


def test_one_server_comes_up_and_goes_down_with_its_data(local):
    assert local.run("up").stdout == f"server-1 127.0.0.1:{local.port} role:master\n"
    redis.Redis("127.0.0.1", local.port).set("kept", 1)
    assert local.run("down").returncode == 0
    status = local.run("status")
    assert (status.returncode, status.stdout) == (1, "server-1 is down\n")
    assert local.run("up").returncode == 0
    assert redis.Redis("127.0.0.1", local.port).get("kept") == b"1"


def test_a_member_of_a_group_is_not_started_alone(local):
    assert local.run("up", "--ha").returncode == 0
    assert local.run("down").returncode == 0
    assert "need their coordinators" in local.run("up").stderr


@pytest.mark.parametrize("protocol", [2, 3])
def test_redis_py_writes_again(local, protocol):
    assert local.run("up", "--ha").returncode == 0
    options = {"protocol": protocol, "retry": Retry(NoBackoff(), 0)}
    sentinel = redis.Sentinel(local.coordinators, sentinel_kwargs=options, **options)
    client = sentinel.master_for("main")
    client.set("before", 1)

    def writes():
        with suppress(redis.ConnectionError, redis.ReadOnlyError):
            return client.set("after", 1)

    died = local.kill_primary()
    until(writes, "a new primary")
    print(f"redis-py wrote again after {time.monotonic() - died:.2f} s")
    assert client.get("before") == b"1"
    assert local.run("status").returncode == 1
    assert local.run("up", "--ha").returncode == 0
    until(lambda: client.wait(2, 100) == 2, "the old primary to follow")
    assert sentinel.slave_for("main").get("after") == b"1"


def test_a_reader_that_reaches_a_restarted_primary_is_disconnected(directory, cleanup):
    """redis-py never checks a server's role, so only a closed connection makes it look again."""
    machines = Machines(directory, cleanup)
    machines.follow("COORDINATOR.md", "Setting it up")
    # One coordinator alone goes on naming the old primary, and cannot give it a role.
    machines.stop("db2", "ruvio-coordinator")
    machines.stop("db3", "ruvio-coordinator")
    machines.kill("db1", "ruvio")
    machines.start("db1", "ruvio")
    options = {"password": PASSWORD, "retry": Retry(NoBackoff(), 0)}
    reader = redis.Redis("127.0.0.1", machines.port("db1"), **options)
    with pytest.raises(MasterDownError):
        reader.get("key")

    machines.start("db2", "ruvio-coordinator")
    until(lambda: reader.info().get("master_link_status") == "up", "the old primary to follow")
    # The server knows its primary's commit point, and so could answer, once a new client can read.
    until(lambda: can_read(machines.port("db1"), options), "the replica to serve")
    with pytest.raises(redis.ConnectionError):
        reader.get("key")


def can_read(port, options):
    with suppress(redis.RedisError), redis.Redis("127.0.0.1", port, **options) as client:
        return client.get("key") is None


def test_ioredis_writes_again(local, spawn):
    assert local.run("up", "--ha").returncode == 0
    client = redis.Sentinel(local.coordinators).master_for("main")
    program = spawn("node", HERE / "node/failover.js", local.coordinators[0][1])
    until(lambda: client.exists("ready"), "the program")
    died = local.kill_primary()
    assert program.succeeds()
    print(f"ioredis wrote again after {time.monotonic() - died:.2f} s")
