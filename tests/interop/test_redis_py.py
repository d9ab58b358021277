"""These tests run redis-py with its defaults, RESP2 and RESP3, whose replies differ in shape."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from redis.exceptions import LockNotOwnedError

from harness import TIMEOUT_SECONDS, until


@pytest.fixture(params=[None, 2, 3], ids=["default", "resp2", "resp3"])
def protocol(request):
    return request.param


@pytest.fixture
def client(server, protocol):
    with redis.Redis("127.0.0.1", server.port, protocol=protocol) as client:
        yield client


def in_four_threads(work):
    with ThreadPoolExecutor(4) as pool:
        return [future.result() for future in [pool.submit(work) for _ in range(4)]]


def test_watched_transfers_keep_the_total(client):
    def transfer(pipe):
        balances = pipe.hgetall("balances")
        pipe.multi()
        pipe.hset("balances", "ann", int(balances[b"ann"]) - 1)
        pipe.hset("balances", "bob", int(balances[b"bob"]) + 1)

    client.hset("balances", mapping={"ann": 100, "bob": 0})
    in_four_threads(lambda: [client.transaction(transfer, "balances") for _ in range(20)])
    assert client.hgetall("balances") == {b"ann": b"20", b"bob": b"80"}


def test_a_lock_guards_a_counter(client):
    def count():
        for _ in range(10):
            with client.lock("lock", timeout=60, blocking_timeout=TIMEOUT_SECONDS):
                client.set("counter", int(client.get("counter") or 0) + 1)

    in_four_threads(count)
    assert client.get("counter") == b"40"


def test_a_lock_is_extended_and_lost(client):
    first, second = client.lock("lock", timeout=100), client.lock("lock", timeout=100)
    assert first.acquire() and not second.acquire(blocking=False)
    assert first.extend(1000) and client.ttl("lock") > 1000
    assert first.extend(0.01, replace_ttl=True)
    assert second.acquire(blocking_timeout=TIMEOUT_SECONDS)
    with pytest.raises(LockNotOwnedError):
        first.release()
    assert second.owned()


def test_a_json_cart_is_edited_in_place(client):
    json = client.json()
    assert json.set("cart", "$", {"owner": "Zoë", "paid": False, "items": [{"id": 1, "n": 2}]})
    assert json.set("cart", "$", {}, nx=True) is None
    assert json.arrappend("cart", "$.items", {"id": 2, "n": 1}, {"id": 3, "n": 9}) == [3]
    assert json.numincrby("cart", "$.items[?(@.n < 5)].n", 1) == [3, 2]
    assert json.arrpop("cart", ".items") == {"id": 3, "n": 9}
    assert json.toggle("cart", ".paid") is True
    assert json.merge("cart", "$", {"owner": None, "total": 9.5})
    assert json.get("cart", "$..id") == [1, 2]
    assert json.mget(["cart", "missing"], "$.total") == [[9.5], None]
    assert json.delete("cart", "$.items[0]") == 1
    assert json.get("cart") == {"paid": True, "items": [{"id": 2, "n": 2}], "total": 9.5}


def test_a_bloom_filter_grows_and_forgets_nothing(client, protocol):
    bloom, seen = client.bf(), [f"page:{n}" for n in range(500)]
    assert bloom.create("seen", 0.001, 100)
    assert (bloom.add("seen", "home"), bloom.add("seen", "home")) == (1, 0)
    added = 1 + sum(bloom.madd("seen", *seen))
    assert all(bloom.mexists("seen", *seen))
    assert sum(bloom.mexists("seen", *[f"other:{n}" for n in range(500)])) < 10
    info = bloom.info("seen")
    names = (b"Capacity", b"Number of filters") if protocol == 3 else ("capacity", "filterNum")
    assert [info[name] for name in names] == [700, 3]
    assert bloom.card("seen") == added > 490


def test_a_group_takes_over_from_a_dead_consumer(client, protocol):
    def read(consumer):
        reply = client.xreadgroup("billing", consumer, {"orders": ">"}, count=2, block=0)
        return reply[b"orders"][0] if protocol == 3 else reply[0][1]

    def add(n):
        return client.xadd("orders", {"n": n}), {b"n": b"%d" % n}

    assert client.xgroup_create("orders", "billing", mkstream=True)
    entries = [add(n) for n in range(3)]
    assert (read("dead"), read("alive")) == (entries[:2], entries[2:])
    assert client.xpending("orders", "billing")["consumers"] == [
        {"name": b"alive", "pending": 1},
        {"name": b"dead", "pending": 2},
    ]
    assert client.xautoclaim("orders", "billing", "alive", 0, count=2)[1] == entries[:2]
    pending = client.xpending_range("orders", "billing", "-", "+", 10, "alive")
    assert [entry["times_delivered"] for entry in pending] == [2, 2, 1]
    assert client.xack("orders", "billing", *[id for id, _ in entries]) == 3

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(read, "alive")
        until(lambda: client.info("clients")["blocked_clients"], "the reader to block")
        assert [add(3)] == waiting.result()
    [group] = client.xinfo_groups("orders")
    assert (group["consumers"], group["pending"], group["lag"]) == (2, 1, 0)
    assert client.xinfo_stream("orders")["first-entry"] == entries[0]


def test_a_subscriber_hears_channels_and_patterns(client):
    def hear():
        message = pubsub.get_message(timeout=TIMEOUT_SECONDS)
        return message["type"], message["channel"], message["data"]

    with client.pubsub() as pubsub:
        pubsub.subscribe("news")
        pubsub.psubscribe("user:*")
        assert [hear(), hear()] == [("subscribe", b"news", 1), ("psubscribe", b"user:*", 2)]
        assert [client.publish(to, b"\0\xff") for to in ("other", "news", "user:7")] == [0, 1, 1]
        assert hear() == ("message", b"news", b"\0\xff")
        assert hear() == ("pmessage", b"user:7", b"\0\xff")
    until(lambda: client.pubsub_numsub("news") == [(b"news", 0)], "the subscriber to leave")
