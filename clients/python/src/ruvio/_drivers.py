"""These subclasses of redis-py's four clients follow a layout and apply the read policy."""

import asyncio
from typing import Any

import redis
import redis.asyncio
import redis.asyncio.retry
import redis.retry
from redis.backoff import ExponentialBackoff, NoBackoff
from redis.exceptions import RedisClusterException

from ._discovery import PROBE_SECONDS, Discovery, Layout
from ._errors import CrossSlot
from ._links import AsyncLink, Link, link_class
from ._replicas import REPLICA_ERRORS, Replicas
from ._settings import Address

_TRANSACTION_REDIRECTS = 3


class _TransactionsOnly:
    """`get_retries` is how often a cluster client starts over with a command or a pipeline,
    parts of which may have run. A transaction runs whole or not at all, and does not call it."""

    def get_retries(self) -> int:
        return 0


class _Retry(_TransactionsOnly, redis.retry.Retry):
    pass


class _AsyncRetry(_TransactionsOnly, redis.asyncio.retry.Retry):
    pass


def _split(driver: Any, words: tuple[Any, ...], refusal: RedisClusterException) -> Any:
    """Splits a cross-slot command that redis-py refused. It splits EXISTS and TOUCH itself."""
    if "same key slot" not in str(refusal):
        raise refusal
    name, *rest = words
    if name.upper() in ("DEL", "UNLINK"):
        return (driver.delete if name.upper() == "DEL" else driver.unlink)(*rest)
    if name.upper() == "MGET":
        return driver.mget_nonatomic(rest)
    if name.upper() == "MSET" and len(rest) % 2 == 0:
        return driver.mset_nonatomic(dict(zip(rest[::2], rest[1::2], strict=True)))
    raise CrossSlot(f"CROSSSLOT {CrossSlot.message}", status_code="CROSSSLOT") from None


class ConnectionPlan:
    """A plan holds the layout and options for all of a client's connections. Creating it blocks."""

    def __init__(self, discovery: Discovery, options: dict[str, Any]) -> None:
        self.discovery = discovery
        self.settings = discovery.settings
        self.layout: Layout = discovery.discover()
        wants_replicas = self.settings.read != "primary"
        self.replicas = Replicas(discovery, self.layout) if wants_replicas else None
        timeout_ms = self.settings.timeout_ms
        self.options = {
            "socket_timeout": timeout_ms / 1000 if timeout_ms else None,
            "socket_connect_timeout": PROBE_SECONDS,
            **self.settings.credentials(),
            **self.settings.tls_options(),
            **options,
        }
        if self.settings.db and self.layout.is_sharded:
            raise ValueError("a server with several shards has only database 0")
        self.resends_refused = discovery.follows_primary and not self.layout.is_sharded

    def primary_link(self, base: type[Link | AsyncLink]) -> Any:
        discovery = self.discovery if self.resends_refused else None
        return link_class(base, self.settings.tls, self.settings.durability_command(), discovery)

    def replica_link(self, base: type[Link | AsyncLink]) -> Any:
        return link_class(base, self.settings.tls, ["READONLY"] if self.layout.is_sharded else None)

    def pool_options(self, address: Address) -> dict[str, Any]:
        return {"host": address.host, "port": address.port, "db": self.settings.db, **self.options}


class _Blocking:
    # Clients that redis-py derives from this one, such as `client()`, have no plan.
    plan: ConnectionPlan | None = None
    readers: dict[Address, redis.Redis]

    def execute_command(self, *words: Any, **options: Any) -> Any:
        driver: Any = super()
        plan = self.plan
        if plan and (replicas := plan.replicas) and "target_nodes" not in options:
            slot = replicas.slot_of_read(words)
            if slot is not None:
                if replicas.is_refresh_due():
                    replicas.refresh()
                problem = None
                for address in replicas.candidates(slot):
                    try:
                        return self._reader(plan, address).execute_command(*words, **options)
                    except REPLICA_ERRORS as error:
                        replicas.mark_stale()
                        problem = error
                replicas.fall_back(problem)
        try:
            return driver.execute_command(*words, **options)
        except RedisClusterException as refusal:
            replies = _split(self, words, refusal)
            return all(replies) if words[0].upper() == "MSET" else replies
        except redis.ReadOnlyError:
            if not (plan and plan.resends_refused and isinstance(self, redis.Redis)):
                raise
            self.connection_pool.disconnect(inuse_connections=False)
            return driver.execute_command(*words, **options)

    def _reader(self, plan: ConnectionPlan, address: Address) -> redis.Redis:
        if address not in self.readers:
            pool = _pool(plan.replica_link(Link), plan.pool_options(address))
            self.readers.setdefault(address, redis.Redis.from_pool(pool))
        return self.readers[address]


class _Asynchronous:
    plan: ConnectionPlan | None = None
    readers: dict[Address, redis.asyncio.Redis]

    async def execute_command(self, *words: Any, **options: Any) -> Any:
        driver: Any = super()
        plan = self.plan
        if plan and (replicas := plan.replicas) and "target_nodes" not in options:
            slot = replicas.slot_of_read(words)
            if slot is not None:
                if replicas.is_refresh_due():
                    await asyncio.to_thread(replicas.refresh)
                problem = None
                for address in replicas.candidates(slot):
                    try:
                        return await self._reader(plan, address).execute_command(*words, **options)
                    except REPLICA_ERRORS as error:
                        replicas.mark_stale()
                        problem = error
                replicas.fall_back(problem)
        try:
            return await driver.execute_command(*words, **options)
        except RedisClusterException as refusal:
            replies = await _split(self, words, refusal)
            return all(replies) if words[0].upper() == "MSET" else replies
        except redis.ReadOnlyError:
            if not (plan and plan.resends_refused and isinstance(self, redis.asyncio.Redis)):
                raise
            await self.connection_pool.disconnect(inuse_connections=False)
            return await driver.execute_command(*words, **options)

    def _reader(self, plan: ConnectionPlan, address: Address) -> redis.asyncio.Redis:
        if address not in self.readers:
            pool = _async_pool(plan.replica_link(AsyncLink), plan.pool_options(address))
            self.readers[address] = redis.asyncio.Redis.from_pool(pool)
        return self.readers[address]


class Single(_Blocking, redis.Redis):
    pass


class Sharded(_Blocking, redis.RedisCluster):
    def execute_command(self, *words: Any, **options: Any) -> Any:
        return super().execute_command(*words, **_targets(words) | options)

    def pipeline(self, *args: Any, **options: Any) -> Any:
        return _without_flushes(super().pipeline(*args, **options))


# redis-py's own base classes disagree about `command_info`.
class AsyncSingle(_Asynchronous, redis.asyncio.Redis):  # type: ignore[misc]
    pass


class AsyncSharded(_Asynchronous, redis.asyncio.RedisCluster):  # type: ignore[misc]
    async def execute_command(self, *words: Any, **options: Any) -> Any:
        return await super().execute_command(*words, **_targets(words) | options)

    def pipeline(self, *args: Any, **options: Any) -> Any:
        return _without_flushes(super().pipeline(*args, **options))


def _without_flushes(pipeline: Any) -> Any:
    """A flush sent to one port could run after a later write to another port, and erase it."""
    queue = pipeline.execute_command

    def checked(*words: Any, **options: Any) -> Any:
        if words[0].upper() in ("FLUSHALL", "FLUSHDB", "DBSIZE"):
            raise CrossSlot(f"CROSSSLOT {words[0]} cannot be pipelined", status_code="CROSSSLOT")
        return queue(*words, **options)

    pipeline.execute_command = checked
    return pipeline


def _targets(words: tuple[Any, ...]) -> dict[str, Any]:
    """Sends DBSIZE and KEYS to all primaries, where redis-py would ask only one shard."""
    is_for_all = words[0].upper() in ("DBSIZE", "KEYS")
    return {"target_nodes": redis.RedisCluster.PRIMARIES} if is_for_all else {}


def _pool(link: Any, options: dict[str, Any]) -> redis.ConnectionPool:
    return redis.ConnectionPool(link, retry=redis.retry.Retry(NoBackoff(), 0), **options)


def _async_pool(link: Any, options: dict[str, Any]) -> redis.asyncio.ConnectionPool:
    retry = redis.asyncio.retry.Retry(NoBackoff(), 0)
    return redis.asyncio.ConnectionPool(link, retry=retry, **options)


def blocking_driver(plan: ConnectionPlan) -> Single | Sharded:
    link = plan.primary_link(Link)
    driver: Single | Sharded
    if plan.layout.is_sharded:
        driver = Sharded(
            startup_nodes=[redis.cluster.ClusterNode(*node) for node in plan.layout.members()],
            retry=_Retry(ExponentialBackoff(), _TRANSACTION_REDIRECTS),
            connection_class=link,
            ssl=plan.settings.tls,
            **plan.options,
        )
    else:
        pool = _pool(link, plan.pool_options(plan.layout.shards[0].primary))
        driver = Single(connection_pool=pool)
        driver.auto_close_connection_pool = True
        pool.release(pool.get_connection())
    driver.plan = plan
    driver.readers = {}
    return driver


async def async_driver(plan: ConnectionPlan) -> AsyncSingle | AsyncSharded:
    link = plan.primary_link(AsyncLink)
    driver: AsyncSingle | AsyncSharded
    if plan.layout.is_sharded:
        nodes = [redis.asyncio.cluster.ClusterNode(*node) for node in plan.layout.members()]
        retry = _AsyncRetry(ExponentialBackoff(), _TRANSACTION_REDIRECTS)
        driver = AsyncSharded(
            startup_nodes=nodes, retry=retry, ssl=plan.settings.tls, **plan.options
        )
        # The asyncio cluster client takes no `connection_class` argument.
        driver.connection_kwargs["connection_class"] = link
        for node in driver.nodes_manager.startup_nodes.values():
            node.connection_class = link
        await driver.initialize()
    else:
        pool = _async_pool(link, plan.pool_options(plan.layout.shards[0].primary))
        driver = AsyncSingle(connection_pool=pool)
        driver.auto_close_connection_pool = True
        await pool.release(await pool.get_connection())
    driver.plan = plan
    driver.readers = {}
    return driver
