"""Ruvio's own clients write and follow changes during slot migrations and failovers."""

import os
import signal
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import redis

from client_driver import fails
from harness import Server, reserve_ports, until
from test_cluster import call_coordinator

KEYS = [f"counter:{number}" for number in range(12)]
MIGRATIONS = [("0-5000", 1), ("9000-16383", 0), ("0-5000", 0), ("9000-16383", 1)] * 2


def count_up(client, round):
    if round % 3 == 0:
        return [client.call("INCR", key) for key in KEYS]
    if round % 3 == 1:
        return client.pipeline(*[["INCR", key] for key in KEYS])
    return [client.transaction(["INCR", key])[0] for key in KEYS]


def count_up_during(client, disruption):
    """Every write must succeed, and count once."""
    (first,) = set(client.call("MGET", *KEYS))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(disruption)
        for round in count(int(first or 0) + 1):
            is_over = running.done()
            assert count_up(client, round) == [round] * len(KEYS)
            if is_over:
                return running.result()


def check_stream(client, resumes_every=None):
    """Each counter's values must come in order, once each. Returns the kinds of the events."""
    wanted = dict(zip(KEYS, map(int, client.call("MGET", *KEYS))))
    seen, kinds = defaultdict(int), []
    while seen != wanted:
        event = client.next()
        kinds.append(event["kind"])
        assert event["kind"] != "rewound"
        for _, key, value in (change for change in event["changes"] if change[0] == "put"):
            seen[key] += 1
            assert int(value) == seen[key], key
        if resumes_every and len(kinds) % resumes_every == 0:
            client.changes(event["position"])
    return kinds


def write_again(client):
    for key in KEYS:
        until(lambda key=key: client.attempt("call", "INCRBY", key, 1), "a new primary")


def test_migrations_between_two_shards(client, serve):
    server = serve(shards=2)
    admin = redis.Redis("127.0.0.1", server.port, decode_responses=True, protocol=3)

    def migrate():
        for slots, shard in MIGRATIONS:
            before = admin.get(KEYS[0])
            until(lambda before=before: admin.get(KEYS[0]) != before, "a write")
            admin.execute_command("RUVIO", "MOVESLOTS", slots, shard)
            until(
                lambda: admin.execute_command("RUVIO", "MOVESLOTS", "STATUS")["state"] == "done",
                "the migration",
            )

    client.connect(server.url)
    start = client.changes("now")
    count_up_during(client, migrate)
    assert "moved" in check_stream(client)
    client.changes(start)
    check_stream(client, resumes_every=37)


def test_failovers(client, local):
    assert local.run("up", "--ha").returncode == 0
    coordinators = ",".join(f"{host}:{port}" for host, port in local.coordinators)
    servers = [redis.Redis("127.0.0.1", local.port + offset) for offset in range(3)]
    members = ",".join(f"127.0.0.1:{local.port + offset}" for offset in (2, 1, 0))

    with fails("Unavailable", "no such group"):
        client.connect(f"redis://{coordinators}?group=other")
    client.connect(f"redis://{coordinators}?replicas=2&read=replica")
    start = client.changes("now")
    count_up(client, 0)
    before = [server.info("stats")["keyspace_hits"] for server in servers]
    until(lambda: [client.call("GET", key) for key in KEYS] == ["1"] * len(KEYS), "the replicas")
    after = [server.info("stats")["keyspace_hits"] for server in servers]
    assert [hits > earlier for hits, earlier in zip(after, before)] == [False, True, True]
    client.call("ZADD", "scores", 1.5, "a")
    scores = ["ZRANGE", "scores", 0, -1, "WITHSCORES"]
    assert [until(lambda: client.call(*scores), "a replica")] == client.pipeline(scores)

    client.connect(f"redis://{members}")
    local.send_signal("server-1", signal.SIGSTOP)
    try:
        until(lambda: any(server.role()[0] == b"master" for server in servers[1:]), "a promotion")
    finally:
        local.send_signal("server-1", signal.SIGCONT)
    until(lambda: servers[0].role()[0] == b"slave", "the old primary to step down")
    until(lambda: any(s.info().get("connected_slaves") == 2 for s in servers), "the new primary")
    assert count_up(client, 0) == [2] * len(KEYS)

    client.connect(f"redis://{coordinators}?group=main&read=prefer-replica")
    local.kill_primary()
    write_again(client)
    client.connect(f"redis://{members}")
    check_stream(client)
    client.changes(start)
    check_stream(client, resumes_every=10)


def test_a_switchover_and_then_too_few_replicas(client, local):
    assert local.run("up", "--ha").returncode == 0
    host, port = local.coordinators[0]
    client.connect(f"redis://{host}:{port}")
    assert client.call("INCR", "a") == 1

    # The client resends a write that the former primary has refused.
    call_coordinator(local, "FAILOVER", "main", "TO", f"127.0.0.1:{local.port + 1}")
    assert client.call("INCR", "a") == 2
    call_coordinator(local, "FAILOVER", "main", "TO", f"127.0.0.1:{local.port}")
    assert until(lambda: client.attempt("call", "GET", "a"), "a read") == "2"
    assert client.call("ROLE")[0] == "master"

    # A client that had opted out of waiting for replicas would have its write taken here.
    for name in ["server-2", "server-3"]:
        local.send_signal(name, signal.SIGKILL)
    coordinator = redis.Redis(host, port)
    until(lambda: "too few replicas" in str(coordinator.info()["group_main"]), "the outage")
    with fails("NoReplicas", "Not enough good replicas"):
        client.call("INCR", "a")
    assert local.run("up", "--ha").returncode == 0
    assert client.call("INCR", "a") == 3


def test_migrations_and_a_failover_in_a_cluster(client, local):
    assert local.run("up", "--cluster").returncode == 0

    def migrate(first, last, group):
        call_coordinator(local, "MOVE", first, last, group, 0)
        until(lambda: call_coordinator(local, "STATUS")["state"] == "done", "the migration")

    host, port = local.coordinators[0]
    client.connect(f"redis://{host}:{port}")
    start = client.changes("now")
    count_up_during(client, lambda: migrate(0, 5000, "b"))
    local.kill_primary("b")
    write_again(client)
    count_up_during(client, lambda: migrate(0, 5000, "a"))
    assert check_stream(client).count("moved") == 2
    client.changes(start)
    check_stream(client, resumes_every=101)

    client.connect(f"redis://127.0.0.1:{local.port}?read=replica")
    wanted = client.pipeline(*[["GET", key] for key in KEYS])
    until(lambda: [client.attempt("call", "GET", key) for key in KEYS] == wanted, "the replicas")


def test_one_of_several_groups_must_be_named(client, directory, cleanup, spawn):
    port, reservation = until(lambda: reserve_ports(1), "a free port")
    cleanup.push(reservation)
    at = f"127.0.0.1:{port}"
    settings, servers = f'id = 1\nlisten = "{at}"\ndata_dir = "data"\npeers = ["1@{at}"]\n', []
    for name in ("first", "second"):
        (directory / name).mkdir()
        flags = ["--durability", "everysec", "--replication-role", "managed"]
        servers.append(server := Server(directory / name, flags, 1))
        cleanup.callback(server.close)
        server.start()
        member = f'{{ address = "127.0.0.1:{server.port}" }}'
        settings += f'[[groups]]\nname = "{name}"\nmembers = [{member}]\n'
    (directory / "coordinator.toml").write_text(settings)
    spawn("env", os.environ["RUVIO"], "coordinator", "--config", "coordinator.toml")

    until(lambda: has_primary(port, "first") and has_primary(port, "second"), "the primaries")
    client.connect(f"redis://{at}?group=second")
    until(lambda: client.attempt("call", "INCR", "a"), "a write")
    assert [redis.Redis.from_url(server.url).exists("a") for server in servers] == [0, 1]
    with fails("Unavailable", "several groups"):
        client.connect(f"redis://{at}")


def has_primary(port, group):
    with suppress(redis.RedisError):
        return redis.Redis("127.0.0.1", port).info().get(f"group_{group}", {}).get("state") == "ok"
