"""These tests run programs that use Node.js, Rust and PHP libraries and check their own results."""

from pathlib import Path

HERE = Path(__file__).parent


def test_node_redis(server, spawn):
    assert spawn("node", HERE / "node/node-redis.js", server.port).succeeds()


def test_ioredis(server, spawn):
    assert spawn("node", HERE / "node/ioredis.js", server.port).succeeds()


def test_bullmq(serve, spawn):
    # BullMQ's scripts make up the names of jobs' keys as they go.
    server = serve()
    assert spawn("node", HERE / "node/bullmq.js", server.port).succeeds()


def test_redis_rs(server, spawn):
    assert spawn("interop-redis-rs", server.url).succeeds()


def test_phpredis(server, spawn):
    assert spawn("php", HERE / "phpredis.php", server.port).succeeds()
