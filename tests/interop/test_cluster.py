"""Cluster clients keep working through migrations and failovers in `deploy/local.sh`'s cluster."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from harness import until

SETS = [f"set:{number}" for number in range(20)]
MIGRATIONS = [(0, 5000, "b"), (9000, 16383, "a"), (0, 5000, "a"), (9000, 16383, "b")]


@pytest.fixture
def cluster(local):
    started = local.run("up", "--cluster")
    assert started.returncode == 0, started.stderr
    return local


def connect(cluster, **options):
    nodes = [redis.cluster.ClusterNode("127.0.0.1", cluster.port + offset) for offset in range(6)]
    retry = Retry(ConstantBackoff(0.2), 100)
    return redis.RedisCluster(startup_nodes=nodes, retry=retry, **options)


def call_coordinator(cluster, *words):
    with redis.Redis(*cluster.coordinators[0], decode_responses=True, protocol=3) as coordinator:
        return coordinator.execute_command("COORDINATOR", *words)


def move_and_fail_over(cluster, is_running):
    """Migrates slots and kills primaries, waiting for writes in between. Then stops the writer."""
    with connect(cluster) as client:

        def await_writes():
            size = client.scard(SETS[0])
            until(lambda: is_running() and client.scard(SETS[0]) > size + 1, "more writes")

        try:
            for number, (first, last, group) in enumerate(MIGRATIONS):
                await_writes()
                call_coordinator(cluster, "MOVE", first, last, group, 0)
                until(
                    lambda: call_coordinator(cluster, "STATUS")["state"] == "done", "the migration"
                )
                if number % 2 == 0:
                    cluster.kill_primary(group)
                    await_writes()
                    assert cluster.run("up", "--cluster").returncode == 0
            await_writes()
        finally:
            client.set("stop", 1)


def check_sets(cluster):
    with connect(cluster) as client:
        numbers = {b"%d" % number for number in range(1, client.scard(SETS[0]) + 1)}
        assert all(client.smembers(key) == numbers for key in SETS)


@pytest.mark.parametrize("protocol", [2, 3])
def test_redis_py(cluster, protocol):
    def add_until_stopped():
        with connect(cluster, protocol=protocol) as client:
            for number in count(1):
                if number % 2:
                    for key in SETS:
                        client.sadd(key, number)
                else:
                    pipeline = client.pipeline()
                    for key in SETS:
                        pipeline.sadd(key, number)
                    pipeline.execute()
                if client.exists("stop"):
                    return

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(add_until_stopped)
        move_and_fail_over(cluster, lambda: not writer.done() or writer.result())
        writer.result()
    check_sets(cluster)


def test_ioredis(cluster, spawn):
    program = spawn("node", Path(__file__).parent / "node/cluster.js", cluster.port)
    move_and_fail_over(cluster, program.running)
    assert program.succeeds()
    check_sets(cluster)


def test_redis_cli(cluster):
    """redis-cli keeps no slot map, so each run starts at a replica and follows `MOVED`."""

    def run(*words):
        for port in range(cluster.port, cluster.port + 6)[::-1]:
            with suppress(subprocess.CalledProcessError):
                command = ["redis-cli", "-c", "-e", "-p", str(port), *map(str, words)]
                return subprocess.run(command, capture_output=True, check=True).stdout

    def add(key, number):
        assert until(lambda: run("SADD", key, number), "a write") in (b"0\n", b"1\n")

    def add_until_stopped():
        for number in count(1):
            for key in SETS[:4]:
                add(key, number)
            if run("EXISTS", "stop") == b"1\n":
                return

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(add_until_stopped)
        move_and_fail_over(cluster, lambda: not writer.done() or writer.result())
        writer.result()


def test_a_directory_is_not_taken_for_another_kind_of_set_up(cluster):
    assert cluster.run("down").returncode == 0
    assert "Choose another LOCAL_DIR" in cluster.run("up", "--ha").stderr
