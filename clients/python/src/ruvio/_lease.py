"""A held lease renews itself. A renewal can hang, so a separate watcher checks the deadline."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ._errors import FAILURES

_RENEWALS_PER_TTL = 3
_RETRIES_PER_TTL = 10


class _LeaseBase:
    def __init__(
        self, token: int, ttl_ms: int, asked_at: float, on_lost: Callable[[], object] | None
    ) -> None:
        self.token = token
        self._ttl = ttl_ms / 1000
        # The deadline counts from before the request, so it is never later than the server's.
        self._deadline = asked_at + self._ttl
        self._on_lost = on_lost

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()


class Lease(_LeaseBase):
    """Pass `token` to the protected resource. `lost` is set once others may hold the lease."""

    def _start_renewing(self, renew: Callable[[], bool]) -> None:
        self.lost = threading.Event()
        self._refused = False
        self._ended = threading.Event()
        threading.Thread(target=self._renew, args=[renew], daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()

    def _renew(self, renew: Callable[[], bool]) -> None:
        pause = self._ttl / _RENEWALS_PER_TTL
        while not self._ended.wait(pause):
            asked_at = time.monotonic()
            pause = self._ttl / _RETRIES_PER_TTL
            with suppress(*FAILURES):
                if renew():
                    self._deadline = asked_at + self._ttl
                    pause = self._ttl / _RENEWALS_PER_TTL
                elif not self._ended.is_set():
                    self._refused = True
                    self._ended.set()

    def _watch(self) -> None:
        while not self._ended.wait(self._seconds_left()) and self._seconds_left() > 0:
            pass
        if self._refused or not self._ended.is_set():
            self._ended.set()
            self.lost.set()
            if self._on_lost:
                self._on_lost()

    def _stop(self) -> None:
        self._ended.set()


class AsyncLease(_LeaseBase):
    """Pass `token` to the protected resource. `lost` is set once others may hold the lease."""

    def _start_renewing(self, renew: Callable[[], Awaitable[bool]]) -> None:
        self.lost = asyncio.Event()
        self._task = asyncio.create_task(self._watch(renew))

    async def _watch(self, renew: Callable[[], Awaitable[bool]]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._seconds_left()) as deadline:
                await self._renew(renew, deadline)
        self.lost.set()
        if self._on_lost:
            self._on_lost()

    async def _renew(self, renew: Callable[[], Awaitable[bool]], deadline: asyncio.Timeout) -> None:
        pause = self._ttl / _RENEWALS_PER_TTL
        while True:
            await asyncio.sleep(pause)
            asked_at = time.monotonic()
            pause = self._ttl / _RETRIES_PER_TTL
            with suppress(*FAILURES):
                if not await renew():
                    return
                self._deadline = asked_at + self._ttl
                pause = self._ttl / _RENEWALS_PER_TTL
                deadline.reschedule(asyncio.get_running_loop().time() + self._seconds_left())

    def _stop(self) -> None:
        self._task.cancel()
