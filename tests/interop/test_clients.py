"""These tests run Ruvio's own clients against a single server."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
import redis

from client_driver import Failed, fails
from harness import until

KEYS = [f"key:{number}" for number in range(40)]
both_layouts = pytest.mark.parametrize("shards", [1, 2])


def admin(server, shard=0):
    return redis.Redis("127.0.0.1", server.shard_ports[shard], decode_responses=True)


def test_hash_slots_and_urls(client):
    vectors = json.loads((Path(__file__).parent / "../golden/slots.json").read_text())
    assert [client.slot(case["hex"]) for case in vectors] == [case["slot"] for case in vectors]
    for url, cause in {
        "http://127.0.0.1": "redis://",
        "redis://127.0.0.1:port": "host:port",
        "redis://127.0.0.1:1?replica=1": "unknown parameter",
        "redis://127.0.0.1:1?replicas=one": "whole number",
        "redis://127.0.0.1:1?read=any": "prefer-replica",
        "redis://127.0.0.1:1?tls_ca=ca.crt": "rediss://",
    }.items():
        with fails("Invalid", cause):
            client.connect(url)


@both_layouts
def test_building_blocks(client, serve, shards):
    server = serve(shards=shards)
    admin(server).zadd("{z}due", {"a": 1, "b": 2, "c": 2.5, "d": 3})
    client.connect(server.url)
    assert client.tour() == [
        *[True, None, True, True, False],
        *[True, True, 0, 1, 2],
        *[False, False, -1, 0, -1],
        *[["acquired", None], False, True, ["completed", "done"]],
        *[True, False, True, 10, None, 7, [5, 2], None, True, 1, 2],
        *[["fill", None], ["busy", None], True, ["hit", "value"]],
        *[2, 3, [["b", 2], ["c", 2.5]], 2, True],
    ]
    with fails("VersionMismatch", "ERR version mismatch"):
        client.set_versioned("versioned", "c", 1)
    with fails("WrongType", "WRONGTYPE Operation against a key"):
        client.call("GET", "capped")
    with fails("WrongType"):
        client.transaction(["GET", "capped"])
    with fails("Server", "ERR value is not an integer"):
        client.call("INCR", "fill")

    with fails("Work"):
        client.idempotent("order", "first", None)
    assert client.idempotent("order", "first", "paid") == "paid"
    assert client.idempotent("order", "first", None) == "paid"
    with fails("Conflict"):
        client.idempotent("order", "second", "paid")
    admin(server).execute_command("IDEM", "other", "BEGIN", "first", "someone", 60_000)
    with fails("InProgress"):
        client.idempotent("other", "first", "paid")

    assert [client.cached("page", "text"), client.cached("page", None)] == ["text", "text"]
    _, token = admin(server).execute_command("FILLGET", "slow", 60_000)
    client.start("cached", "slow", None)
    admin(server).execute_command("FILLSET", "slow", "theirs", 60_000, token)
    assert client.finish() == "theirs"


def test_a_database_that_is_refused(client, server):
    with pytest.raises(Failed, match="out of range"):
        client.connect(f"{server.url}/99")


@pytest.mark.parametrize("client", ["node"], indirect=True)
def test_a_watch_does_not_outlive_its_socket(client, server):
    client.connect(server.url)
    client.call("WATCH", "a")
    admin(server).client_kill_filter(_type="normal", skipme=True)
    until(lambda: client.attempt("call", "INCR", "b"), "a new socket")
    with fails("Unavailable", "since WATCH"):
        client.transaction(["INCR", "a"])
    assert client.transaction(["INCR", "a"]) == [1]


def test_a_held_lease(client, server):
    client.connect(server.url)
    first = client.hold("job", 1500)
    granted_until = admin(server).pexpiretime("job")
    until(lambda: admin(server).pexpiretime("job") > granted_until, "a renewal")
    assert not client.is_lost()
    client.release()
    assert not admin(server).exists("job")

    assert client.hold("job", 300) > first
    admin(server).delete("job")
    admin(server).execute_command("LEASE", "job", 60_000)
    until(client.is_lost, "the refused renewal")
    with fails("LeaseLost"):
        client.release()
    with fails("NotAcquired"):
        client.hold("job", 300)

    client.hold("other", 300)
    os.kill(server.process.child.pid, signal.SIGSTOP)
    until(client.is_lost, "the deadline")
    with fails("LeaseLost"):
        client.release()


@both_layouts
def test_a_write_is_never_sent_twice(client, serve, shards):
    """No replica ever confirms, so each write runs and is then left without a reply."""
    server = serve("--replication-role", "primary", shards=shards)
    client.connect(f"{server.url}?replicas=1&replicas_timeout_ms=20")
    with fails("Unconfirmed", "NOREPLICAS Too few replicas"):
        client.call("INCR", "a")
    with fails("Unconfirmed"):
        client.idempotent("order", "first", "paid")
    assert not admin(server).exists("order")
    client.connect(f"{server.url}?replicas=1&replicas_timeout_ms=0")
    owner = admin(server, shards - 1)
    requests = [["call", "INCR", "a"], ["pipeline", ["INCR", "a"]], ["transaction", ["INCR", "a"]]]
    for count, request in enumerate(requests, 2):
        client.start(*request)
        until(lambda count=count: owner.get("a") == str(count), "the write")
        owner.client_kill_filter(_type="normal", skipme=True)
        with fails("OutcomeUnknown"):
            client.finish()
        # A read can still meet a connection that is closing, and is then reported as not sent.
        assert until(lambda: client.attempt("call", "GET", "a"), "a read") == str(count)


@both_layouts
def test_a_restart(client, serve, shards):
    server = serve(durability="always", shards=shards)
    client.connect(server.url)
    client.changes("now")
    assert client.transaction(["INCR", "{a}1"], ["INCR", "{a}2"]) == [1, 1]
    server.crash_and_restart()
    assert until(lambda: client.attempt("call", "GET", "{a}1"), "a read") == "1"
    assert client.call("DEL", "{a}1") == 1
    assert client.next_changes() == [["put", "{a}1", "1"], ["put", "{a}2", "1"]]
    assert client.next_changes() == [["del", "{a}1", None]]


def test_commands_that_span_shards(client, serve):
    server = serve(shards=2)
    client.connect(server.url)
    client.call("MSET", *[word for key in KEYS for word in (key, key.upper())])
    assert client.call("MGET", "none", *KEYS) == [None, *map(str.upper, KEYS)]
    assert client.call("EXISTS", *KEYS, "none", KEYS[0]) == len(KEYS) + 1
    assert client.call("TOUCH", *KEYS) == client.call("DBSIZE") == len(KEYS)
    assert sorted(client.scan()) == sorted(client.call("KEYS", "*")) == sorted(KEYS)
    assert client.pipeline(*[["GET", key] for key in KEYS]) == [*map(str.upper, KEYS)]
    assert [client.call("DEL", *KEYS[:5]), client.call("UNLINK", *KEYS[:10])] == [5, 5]
    sha = client.call("SCRIPT", "LOAD", "return redis.call('GET', KEYS[1])")
    assert all(client.call("EVALSHA", sha, 1, key) == key.upper() for key in KEYS[10:])
    for request in (
        ["call", "RENAME", "a", "b"],
        ["call", "TRANSFER", "a", "b", 1],
        ["call", "EVALSHA", sha, 2, "a", "b"],
        ["transaction", ["INCR", "a"], ["INCR", "b"]],
        ["pipeline", ["FLUSHDB"], ["INCR", "a"]],
    ):
        client.start(*request)
        with fails("CrossSlot"):
            client.finish()
    assert client.call("DBSIZE") == len(KEYS) - 10
    client.call("FLUSHALL")
    for shard in range(2):
        assert admin(server, shard).dbsize() == 0
        errors = admin(server, shard).info("errorstats")
        assert not {"errorstat_CROSSSLOT", "errorstat_MOVED"} & errors.keys()


def test_a_stream_from_a_snapshot(client, serve):
    server = serve("--cdc-retain-bytes", "0", shards=2)
    keys = {f"{{a}}{number}": "old" for number in range(2500)} | {"b": "old"}
    client.connect(server.url)
    start = client.changes("now")
    client.call("MSET", *[word for pair in keys.items() for word in pair])
    for shard in range(2):
        admin(server, shard).save()
    assert client.changes("snapshot") is None
    client.call("SET", "b", "new")
    mirror, position = {}, None
    while not position or mirror["b"] == "old":
        event = client.next()
        mirror |= {key: value for _, key, value in event["changes"]}
        position = event["position"]
        assert position is None or len(mirror) == len(keys)
    assert mirror == keys | {"b": "new"}

    server.process.kill()
    tool = Path(os.environ["RUVIO"]).with_name("wal-tools")
    subprocess.run([tool, "compact", server.log.with_name("data")], check=True)
    server.start()
    client.connect(server.url)
    with fails("Resync"):
        client.changes(start)
        client.next_changes()
    with fails("Resync", "generation is unknown"):
        client.changes("7:0:1,7:1:1")


@both_layouts
def test_tls_and_passwords(client, serve, directory, shards):
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for options in (
        "-subj /CN=ca -keyout ca.key -out ca.crt",
        (
            "-subj /CN=server -keyout own.key -out own.crt -CA ca.crt -CAkey ca.key"
            " -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
        ),
    ):
        subprocess.run(f"{new} {options}".split(), cwd=directory, check=True, capture_output=True)
    files = {"ca": "ca.crt", "cert": "own.crt", "key": "own.key"}
    flags = [f"--tls-{name}={file}" for name, file in files.items()]
    server = serve(*flags, "--tls-auth-clients=yes", "--requirepass=p@ss/word", shards=shards)
    query = "&".join(f"tls_{name}={directory / file}" for name, file in files.items())
    at = f"127.0.0.1:{server.port}/{2 - shards}?{query}"
    with fails("Server", "WRONGPASS"):
        client.connect(f"rediss://:wrong@{at}")
    with fails("Unavailable"):
        client.connect(f"rediss://:p%40ss%2Fword@{at.partition('?')[0]}")
    client.connect(f"rediss://:p%40ss%2Fword@{at}")
    client.changes("now")
    assert client.call("INCR", "a") == 1
    assert client.next_changes() == [["put", "a", "1"]]
