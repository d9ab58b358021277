"""Chooses the replicas for a read."""

import time
from contextlib import suppress
from itertools import count
from typing import Any

import redis
from redis.exceptions import ClusterDownError, MasterDownError, MovedError, TryAgainError

from ._discovery import Finder, Layout
from ._errors import OutcomeUnknown, Unavailable
from ._settings import Address
from ._slots import hash_slot

# After these the next replica is asked. LOADING is a ConnectionError.
SKIPPED = (
    redis.ConnectionError,
    redis.TimeoutError,
    OutcomeUnknown,
    MasterDownError,
    MovedError,
    ClusterDownError,
    TryAgainError,
)
_SURVEY_SECONDS = 5
_SURVEY_SECONDS_IN_DOUBT = 0.5


class Replicas:
    def __init__(self, finder: Finder, layout: Layout) -> None:
        self._finder = finder
        self._layout = layout
        self._surveyed = time.monotonic()
        self._in_doubt = False
        self._turns = count()
        with finder.probe(layout.informant) as probe:
            commands = probe.call("COMMAND")
        # A scan's cursor holds only on the server that gave it.
        self._keys_of_reads = {
            name.decode().upper(): slice(first, (last + 1) or None, step)
            for name, _, flags, first, last, step, *_ in commands
            if b"readonly" in flags and first > 0 and not name.endswith(b"scan")
        }

    def slot_of_read(self, words: tuple[Any, ...]) -> int | None:
        """None for what primaries answer."""
        keys = self._keys_of_reads.get(_text(words[0]).upper())
        if keys is None:
            return None
        if not self._layout.is_sharded:
            return 0
        slots = {hash_slot(_bytes(key)) for key in words[keys]}
        return slots.pop() if len(slots) == 1 else None

    def is_survey_due(self) -> bool:
        pause = _SURVEY_SECONDS_IN_DOUBT if self._in_doubt else _SURVEY_SECONDS
        return time.monotonic() > self._surveyed + pause

    def survey(self) -> None:
        self._surveyed = time.monotonic()
        # The known replicas can answer while there is no primary.
        with suppress(Unavailable):
            self._layout = self._finder.survey()
        self._in_doubt = False

    def candidates(self, slot: int) -> list[Address]:
        for shard in self._layout.shards:
            if shard.replicas and any(slot in slots for slots in shard.slots):
                turn = next(self._turns) % len(shard.replicas)
                return shard.replicas[turn:] + shard.replicas[:turn]
        return []

    def doubt(self) -> None:
        self._in_doubt = True

    def fall_back(self, problem: Exception | None) -> None:
        """Raises, unless the primary may answer now that no replica has."""
        self.doubt()
        if self._finder.settings.read == "replica":
            raise Unavailable(f"no replica answered. {problem or 'There is none'}") from problem


def _text(word: Any) -> str:
    return word.decode(errors="replace") if isinstance(word, bytes) else str(word)


def _bytes(word: Any) -> bytes:
    return bytes(word) if isinstance(word, bytes | bytearray | memoryview) else str(word).encode()
