"""Cluster clients and plain clients write while slots migrate back and forth."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from harness import until

MIGRATIONS = 16
LISTS = [f"list:{number}" for number in range(40)]


@pytest.fixture
def server(serve):
    return serve(shards=2)


def move_repeatedly(server, is_running):
    """Lets the writer add to a list before each migration, and tells it to stop at the end."""
    admin = redis.Redis("127.0.0.1", server.port, decode_responses=True, protocol=3)

    def has_grown():
        assert is_running()
        return admin.llen(LISTS[0]) > length

    try:
        for migration in range(MIGRATIONS):
            length = admin.llen(LISTS[0])
            until(has_grown, "a write")
            slots, shard = [("0-5000", 1), ("9000-16383", 0), ("0-5000", 0), ("9000-16383", 1)][
                migration % 4
            ]
            admin.execute_command("RUVIO", "MOVESLOTS", slots, shard)
            until(
                lambda: admin.execute_command("RUVIO", "MOVESLOTS", "STATUS")["state"] == "done",
                "the migration",
            )
    finally:
        admin.set("stop", 1)


def check_lists(server):
    client = redis.Redis("127.0.0.1", server.port)
    numbers = [b"%d" % number for number in range(1, client.llen(LISTS[0]) + 1)]
    assert len(numbers) >= MIGRATIONS
    assert all(client.lrange(key, 0, -1) == numbers for key in LISTS)


def push_until_stopped(client):
    script = client.register_script("return redis.call('RPUSH', KEYS[1], ARGV[1])")

    def alone(number):
        return [client.rpush(key, number) for key in LISTS]

    def pipelined(number):
        pipeline = client.pipeline(transaction=False)
        for key in LISTS:
            pipeline.rpush(key, number)
        return pipeline.execute()

    def in_transactions(number):
        return [client.pipeline(transaction=True).rpush(key, number).execute()[0] for key in LISTS]

    def in_scripts(number):
        return [script([key], [number]) for key in LISTS]

    for number in count(1):
        push = [alone, pipelined, in_transactions, in_scripts][number % 4]
        assert push(number) == [number] * len(LISTS)
        if client.exists("stop"):
            return


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("kind", [redis.Redis, redis.RedisCluster])
def test_redis_py(server, kind, protocol):
    client = kind("127.0.0.1", server.port, protocol=protocol, retry=Retry(NoBackoff(), 0))
    with client, ThreadPoolExecutor() as pool:
        writer = pool.submit(push_until_stopped, client)
        move_repeatedly(server, lambda: not writer.done() or writer.result())
        writer.result()
    check_lists(server)


def test_redis_py_cluster_wide_commands(server):
    with redis.RedisCluster("127.0.0.1", server.port) as client:
        client.mset_nonatomic(dict.fromkeys(LISTS, 1))
        assert sorted(client.scan_iter()) == sorted(key.encode() for key in LISTS)
        assert client.dbsize(target_nodes=client.PRIMARIES) == len(LISTS)
        client.function_load("#!lua name=l\nredis.register_function('f', function() return 7 end)")
        assert [client.fcall("f", 1, key) for key in LISTS] == [7] * len(LISTS)
        with client.pubsub() as listener:
            listener.subscribe("news")
            until(listener.get_message, "the confirmation")
            assert (client.publish("news", "hello"), client.spublish("news", "hello")) == (1, 0)
            assert until(listener.get_message, "the message")["data"] == b"hello"
        client.flushall()
        assert not any(client.exists(key) for key in LISTS)


def test_ioredis_cluster(server, spawn):
    program = spawn("node", Path(__file__).parent / "node/migrations.js", server.port)
    move_repeatedly(server, program.running)
    assert program.succeeds()
    check_lists(server)
