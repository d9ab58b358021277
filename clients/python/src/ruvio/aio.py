"""The asyncio client uses the same errors, events and replies as the blocking client in `ruvio`."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal, Self, TypeVar
from uuid import uuid4

import redis.asyncio
from redis.client import NEVER_DECODE

from ._blocks import POLL_SECONDS, Blocks, Call, Text, known_result
from ._discovery import Discovery
from ._drivers import AsyncSharded, AsyncSingle, ConnectionPlan, async_driver
from ._errors import FAILURES, ClaimLost, LeaseLost, NotAcquired
from ._events import Event
from ._lease import AsyncLease
from ._merger import Merger, feed_options
from ._settings import parse_url

__all__ = ["AsyncLease", "ChangeStream", "Client", "connect"]

T = TypeVar("T")


async def connect(url: str, **driver_options: Any) -> "Client":
    """Connects to a server, a managed group or a cluster. The options go to redis-py."""
    plan = await asyncio.to_thread(ConnectionPlan, Discovery(parse_url(url)), driver_options)
    return Client(plan.discovery, await async_driver(plan))


class ChangeStream:
    """A change stream is an asynchronous iterator of events. Cancelling a wait loses no event."""

    def __init__(self, merger: Merger, ready: asyncio.Event) -> None:
        self._merger = merger
        self._ready = ready

    @property
    def position(self) -> str | None:
        """The position of the latest event, or the position at which the stream began."""
        return self._merger.position

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        # Other tasks get their turn while a backlog is read.
        await asyncio.sleep(0)
        while True:
            self._ready.clear()
            if self._merger.closed.is_set():
                raise StopAsyncIteration
            if event := self._merger.poll():
                return event
            await self._ready.wait()

    async def aclose(self) -> None:
        self._merger.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class Client(Blocks[Literal["asyncio"]]):
    """This client has the methods of `ruvio.Client`, as coroutines."""

    def __init__(self, discovery: Discovery, driver: AsyncSingle | AsyncSharded) -> None:
        self._discovery = discovery
        self._driver = driver
        self.redis: redis.asyncio.Redis | redis.asyncio.RedisCluster = driver

    async def _run(self, call: Call[T]) -> T:
        return call.convert(await self._driver.execute_command(*call.words, **{NEVER_DECODE: True}))

    @asynccontextmanager
    async def hold(
        self,
        key: Text,
        ttl_ms: int,
        *,
        wait_ms: int = 0,
        holders: int | None = None,
        on_lost: Callable[[], object] | None = None,
    ) -> AsyncIterator[AsyncLease]:
        give_up_at = time.monotonic() + wait_ms / 1000
        while True:
            asked_at = time.monotonic()
            if holders is None:
                token = await self.lease(key, ttl_ms)
            else:
                token = await self.semaphore(key, holders, ttl_ms)
            if token is not None:
                break
            if asked_at >= give_up_at:
                raise NotAcquired("the lease is held by others")
            await asyncio.sleep(POLL_SECONDS)
        lease = AsyncLease(token, ttl_ms, asked_at, on_lost)
        lease._start_renewing(lambda: self.renew(key, lease.token, ttl_ms))
        try:
            yield lease
        except BaseException:
            lease._stop()
            # A failed release must not hide the block's error. The lease expires anyway.
            with suppress(*FAILURES):
                if not lease.lost.is_set():
                    await self.release(key, token)
            raise
        lease._stop()
        if lease.lost.is_set() or not await self.release(key, token):
            raise LeaseLost("the lease ended before its block did")

    async def idempotent(
        self, key: Text, fingerprint: Text, ttl_ms: int, work: Callable[[], Awaitable[bytes]]
    ) -> bytes:
        owner = uuid4().hex
        try:
            result = known_result(await self.idem_begin(key, fingerprint, owner, ttl_ms))
            if result is not None:
                return result
            result = await work()
        except Exception:
            # A BEGIN that failed may still have run. A failed ABORT must not hide the first error.
            with suppress(*FAILURES):
                await self.idem_abort(key, fingerprint, owner)
            raise
        try:
            is_stored = await self.idem_complete(key, fingerprint, owner, result)
        except FAILURES as error:
            raise ClaimLost(result) from error
        if not is_stored:
            raise ClaimLost(result)
        return result

    async def cached(
        self,
        key: Text,
        ttl_ms: int,
        load: Callable[[], Awaitable[bytes]],
        *,
        fill_ms: int = 10_000,
        stale_ms: int | None = None,
    ) -> bytes:
        while True:
            fill = await self.fill_get(key, fill_ms)
            if fill.token is not None:
                value = await load()
                await self.fill_set(key, value, ttl_ms, fill.token, stale_ms)
                return value
            if fill.value is not None:
                return fill.value
            await asyncio.sleep(POLL_SECONDS)

    async def changes(
        self,
        start: str = "now",
        *,
        match: Text | None = None,
        types: Sequence[str] = (),
        values: bool = False,
        effects: bool = False,
        committed: bool = False,
    ) -> ChangeStream:
        options = feed_options(match, types, values, effects, committed)
        loop = asyncio.get_running_loop()
        ready = asyncio.Event()

        def wake() -> None:
            # Raised if the loop has ended without closing the stream.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(ready.set)

        merger = await asyncio.to_thread(Merger, self._discovery, start, options, wake)
        return ChangeStream(merger, ready)

    async def aclose(self) -> None:
        for reader in self._driver.readers.values():
            await reader.aclose()
        await self._driver.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
