"""The blocking client runs each call on the caller's thread."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, Self, TypeVar
from uuid import uuid4

import redis
from redis.client import NEVER_DECODE

from ._blocks import POLL_SECONDS, Blocks, Call, Text, known_result
from ._discovery import Discovery
from ._drivers import ConnectionPlan, blocking_driver
from ._errors import FAILURES, ClaimLost, LeaseLost, NotAcquired
from ._events import Event
from ._lease import Lease
from ._merger import Merger, feed_options
from ._settings import parse_url

T = TypeVar("T")


def connect(url: str, **driver_options: Any) -> "Client":
    """Connects to a server, a managed group or a cluster. The options go to redis-py."""
    return Client(ConnectionPlan(Discovery(parse_url(url)), driver_options))


class ChangeStream:
    """A change stream is an iterator of events, which ends when any thread closes it."""

    def __init__(self, discovery: Discovery, start: str, options: list[str | bytes]) -> None:
        self._ready = threading.Event()
        self._merger = Merger(discovery, start, options, self._ready.set)

    @property
    def position(self) -> str | None:
        """The position of the latest event, or the position at which the stream began."""
        return self._merger.position

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        while True:
            self._ready.clear()
            if self._merger.closed.is_set():
                raise StopIteration
            if event := self._merger.poll():
                return event
            self._ready.wait()

    def close(self) -> None:
        self._merger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Client(Blocks[Literal["blocking"]]):
    """A client offers the building blocks and the change stream. Other commands are on `redis`."""

    def __init__(self, plan: ConnectionPlan) -> None:
        self._discovery = plan.discovery
        self._driver = blocking_driver(plan)
        self.redis: redis.Redis | redis.RedisCluster = self._driver

    def _run(self, call: Call[T]) -> T:
        return call.convert(self._driver.execute_command(*call.words, **{NEVER_DECODE: True}))

    @contextmanager
    def hold(
        self,
        key: Text,
        ttl_ms: int,
        *,
        wait_ms: int = 0,
        holders: int | None = None,
        on_lost: Callable[[], object] | None = None,
    ) -> Iterator[Lease]:
        """Holds a lease, or with `holders` a place in a semaphore, for the block.

        Raises `NotAcquired` before the block, or `LeaseLost` after it.
        """
        give_up_at = time.monotonic() + wait_ms / 1000
        while True:
            asked_at = time.monotonic()
            if holders is None:
                token = self.lease(key, ttl_ms)
            else:
                token = self.semaphore(key, holders, ttl_ms)
            if token is not None:
                break
            if asked_at >= give_up_at:
                raise NotAcquired("the lease is held by others")
            time.sleep(POLL_SECONDS)
        lease = Lease(token, ttl_ms, asked_at, on_lost)
        lease._start_renewing(lambda: self.renew(key, lease.token, ttl_ms))
        try:
            yield lease
        except BaseException:
            lease._stop()
            # A failed release must not hide the block's error. The lease expires anyway.
            with suppress(*FAILURES):
                if not lease.lost.is_set():
                    self.release(key, token)
            raise
        lease._stop()
        if lease.lost.is_set() or not self.release(key, token):
            raise LeaseLost("the lease ended before its block did")

    def idempotent(
        self, key: Text, fingerprint: Text, ttl_ms: int, work: Callable[[], bytes]
    ) -> bytes:
        """Does the work, or returns the result of an earlier call. Work that raises can be tried
        again. Raises `InProgress`, `Conflict` or `ClaimLost`."""
        owner = uuid4().hex
        try:
            result = known_result(self.idem_begin(key, fingerprint, owner, ttl_ms))
            if result is not None:
                return result
            result = work()
        except Exception:
            # A BEGIN that failed may still have run. A failed ABORT must not hide the first error.
            with suppress(*FAILURES):
                self.idem_abort(key, fingerprint, owner)
            raise
        try:
            is_stored = self.idem_complete(key, fingerprint, owner, result)
        except FAILURES as error:
            raise ClaimLost(result) from error
        if not is_stored:
            raise ClaimLost(result)
        return result

    def cached(
        self,
        key: Text,
        ttl_ms: int,
        load: Callable[[], bytes],
        *,
        fill_ms: int = 10_000,
        stale_ms: int | None = None,
    ) -> bytes:
        """Returns the key's value. If it is missing, one caller has `fill_ms` to load it."""
        while True:
            fill = self.fill_get(key, fill_ms)
            if fill.token is not None:
                value = load()
                self.fill_set(key, value, ttl_ms, fill.token, stale_ms)
                return value
            if fill.value is not None:
                return fill.value
            time.sleep(POLL_SECONDS)

    def changes(
        self,
        start: str = "now",
        *,
        match: Text | None = None,
        types: Sequence[str] = (),
        values: bool = False,
        effects: bool = False,
        committed: bool = False,
    ) -> ChangeStream:
        """Streams all shards' changes after `start`: "now", "snapshot" or a saved position."""
        options = feed_options(match, types, values, effects, committed)
        return ChangeStream(self._discovery, start, options)

    def close(self) -> None:
        for reader in self._driver.readers.values():
            reader.close()
        self._driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
