"""This module chooses the replicas that may answer a read."""

import time
from contextlib import suppress
from itertools import count
from typing import Any

import redis
from redis.exceptions import ClusterDownError, MasterDownError, MovedError, TryAgainError

from ._discovery import Discovery, Layout
from ._errors import NoReplicas, OutcomeUnknown, Unavailable
from ._settings import Address
from ._slots import hash_slot

# After one of these errors, the next replica is asked. LOADING is a ConnectionError.
REPLICA_ERRORS = (
    redis.ConnectionError,
    redis.TimeoutError,
    OutcomeUnknown,
    MasterDownError,
    NoReplicas,
    MovedError,
    ClusterDownError,
    TryAgainError,
)
_REFRESH_SECONDS = 5
_REFRESH_SECONDS_IF_STALE = 0.5


class Replicas:
    def __init__(self, discovery: Discovery, layout: Layout) -> None:
        self._discovery = discovery
        self._layout = layout
        self._refreshed_at = time.monotonic()
        self._is_stale = False
        self._turns = count()
        with discovery.probe(layout.reported_by) as probe:
            commands = probe.call("COMMAND")
        # A scan's cursor is valid only on the server that issued it.
        self._keys_of_reads = {
            name.decode().upper(): slice(first, (last + 1) or None, step)
            for name, _, flags, first, last, step, *_ in commands
            if b"readonly" in flags and first > 0 and not name.endswith(b"scan")
        }

    def slot_of_read(self, words: tuple[Any, ...]) -> int | None:
        """Returns the slot that a command reads, or None if it must go to a primary."""
        keys = self._keys_of_reads.get(_text(words[0]).upper())
        if keys is None:
            return None
        if not self._layout.is_sharded:
            return 0
        slots = {hash_slot(_bytes(key)) for key in words[keys]}
        return slots.pop() if len(slots) == 1 else None

    def is_refresh_due(self) -> bool:
        pause = _REFRESH_SECONDS_IF_STALE if self._is_stale else _REFRESH_SECONDS
        return time.monotonic() > self._refreshed_at + pause

    def refresh(self) -> None:
        self._refreshed_at = time.monotonic()
        # The known replicas can answer while there is no primary.
        with suppress(Unavailable):
            self._layout = self._discovery.discover()
        self._is_stale = False

    def candidates(self, slot: int) -> list[Address]:
        for shard in self._layout.shards:
            if shard.replicas and any(slot in slots for slots in shard.slots):
                turn = next(self._turns) % len(shard.replicas)
                return shard.replicas[turn:] + shard.replicas[:turn]
        return []

    def mark_stale(self) -> None:
        self._is_stale = True

    def fall_back(self, problem: Exception | None) -> None:
        """Raises, unless the primary may answer now that no replica has."""
        self.mark_stale()
        if self._discovery.settings.read == "replica":
            raise Unavailable(f"no replica answered. {problem or 'There is none'}") from problem


def _text(word: Any) -> str:
    return word.decode(errors="replace") if isinstance(word, bytes) else str(word)


def _bytes(word: Any) -> bytes:
    return bytes(word) if isinstance(word, bytes | bytearray | memoryview) else str(word).encode()
