"""A feed reads one shard's changes on its own thread, and resumes when its connection breaks."""

import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import redis

from ._discovery import Discovery, Probe
from ._errors import Resync, server_text
from ._events import Change, Moved, Rewound, Transaction
from ._settings import Address

SNAPSHOT = "SNAPSHOT"
RETRY_TIMEOUT_SECONDS = 60
RETRY_DELAY_SECONDS = 0.2
# The server sends a heartbeat every second.
_READ_TIMEOUT_SECONDS = 10
# The server sends no heartbeats while it writes or reads a snapshot.
_SNAPSHOT_READ_TIMEOUT_SECONDS = 600
# A connection that has lasted this long resets the retry timeout.
_HEALTHY_AFTER_SECONDS = 1
_SNAPSHOT_BATCH_SIZE = 1000
_QUEUE_CAPACITY = 256


@dataclass(frozen=True)
class Step:
    """The feed has reached `cursor`, which is None within a snapshot."""

    cursor: str | None
    event: Transaction | Moved | Rewound | None = None


@dataclass(frozen=True)
class After:
    """The feed's next items must wait until `shard` has been delivered up to `cursor`."""

    shard: str
    cursor: str


class ShardRemoved:
    """The shard's group has been removed."""


Item = Step | After | ShardRemoved | Exception


@dataclass(frozen=True)
class FeedContext:
    """All feeds of one change stream share this context."""

    discovery: Discovery
    options: list[str | bytes]
    closed: threading.Event
    # Returns a shard's primary, or None for a removed shard. Raises if neither is known.
    locate: Callable[[str], Address | None]
    request_refresh: Callable[[], None]
    wake: Callable[[], None]


def shard_of(cursor: str) -> str:
    """Turns the cursor `group/generation:shard:sequence` into `group/shard`."""
    group, slash, rest = cursor.rpartition("/")
    parts = rest.split(":")
    if len(parts) != 3 or not all(part.isdecimal() for part in parts):
        raise ValueError("not a position of a change stream")
    return group + slash + parts[1]


def group_of(shard: str) -> str:
    """Returns the `group/` prefix of a name, or an empty string if there is no group."""
    return shard[: shard.rfind("/") + 1]


def has_reached(cursor: str, mark: str) -> bool:
    """Compares the generations too, because a failover reuses sequence numbers."""
    pairs = zip(cursor.split(":"), mark.split(":"), strict=True)
    return all(int(reached) >= int(needed) for reached, needed in pairs)


class Feed:
    def __init__(self, shard: str, start: str, context: FeedContext) -> None:
        self.shard = shard
        self.items: queue.Queue[Item] = queue.Queue(_QUEUE_CAPACITY)
        self._context = context
        self._probe: Probe | None = None
        # The cursor of the last whole record that has been queued.
        self._cursor = start
        self._in_snapshot = start == SNAPSHOT
        self._failing_since: float | None = None

    def subscribe(self, address: Address) -> str | None:
        """Subscribes to the shard's changes, and returns the cursor to resume from."""
        self._probe = probe = self._context.discovery.probe(address)
        probe.send("CHANGES", "SUBSCRIBE", "FROM", self._cursor, "MARKS", *self._context.options)
        try:
            reply = self._receive(probe).decode()
        except redis.ResponseError as error:
            if "generation is unknown" in str(error):
                raise Resync(f"shard {self.shard}: {server_text(error)}") from error
            raise
        # A cursor from before a failover is kept until the `rewound` event has been delivered.
        if ":" not in self._cursor or self._cursor.startswith("0:"):
            self._cursor = reply
        return None if self._in_snapshot else self._cursor

    def _receive(self, probe: Probe) -> Any:
        return probe.receive(
            _SNAPSHOT_READ_TIMEOUT_SECONDS if self._in_snapshot else _READ_TIMEOUT_SECONDS
        )

    def start(self) -> None:
        threading.Thread(target=self._run, name=f"ruvio-feed-{self.shard}", daemon=True).start()

    def disconnect(self) -> None:
        if probe := self._probe:
            self._probe = None
            probe.close()

    def _run(self) -> None:
        try:
            self._follow()
        except Exception as error:  # noqa: BLE001 - the consumer's thread raises it.
            self._put(error)
        finally:
            self.disconnect()

    def _follow(self) -> None:
        while not self._context.closed.is_set():
            try:
                if not self._probe:
                    address = self._context.locate(self.shard)
                    if address is None:
                        return self._put(ShardRemoved())
                    self.subscribe(address)
                if probe := self._probe:
                    self._read(probe)
            except Resync:
                raise
            except redis.RedisError as error:
                if self._in_snapshot:
                    raise Resync(f"the snapshot of shard {self.shard} broke off") from error
                self._failing_since = self._failing_since or time.monotonic()
                if time.monotonic() > self._failing_since + RETRY_TIMEOUT_SECONDS:
                    raise
                self._context.request_refresh()
                self._context.closed.wait(RETRY_DELAY_SECONDS)
            self.disconnect()

    def _read(self, probe: Probe) -> None:
        """Returns when the stream is closed, or the shard has another primary."""
        record, changes = self._cursor, list[Change]()
        healthy_at = time.monotonic() + _HEALTHY_AFTER_SECONDS
        while not self._context.closed.is_set():
            kind, subject, *rest = self._receive(probe)
            if time.monotonic() > healthy_at:
                self._failing_since = None
            text = subject.decode(errors="replace")
            if kind == b"resync":
                raise Resync(f"shard {self.shard}: {text}")
            if self._in_snapshot and kind == b"change" and not changes:
                record = text
            if kind != b"change" or text != record:
                self._in_snapshot = False
                if changes:
                    self._advance(record, Transaction(self.shard, changes))
                record, changes = text, []
            if kind == b"change" and rest[1] == b"moved":
                first, last = map(int, rest[2].split(b"-"))
                self._advance(text, Moved(self.shard, first, last))
            elif kind == b"change":
                if self._in_snapshot and len(changes) == _SNAPSHOT_BATCH_SIZE:
                    self._put(Step(None, Transaction(self.shard, changes)))
                    changes = []
                changes.append(_change(*rest))
            elif kind == b"rewound":
                self._advance(text, Rewound(self.shard, text))
            elif kind == b"after":
                source = shard_of(text if "/" in text else group_of(self.shard) + text)
                self._put(After(source, text.rpartition("/")[2]))
            elif kind == b"cursor":
                self._advance(text)
                if self._context.locate(self.shard) != probe.address:
                    return

    def _advance(self, cursor: str, event: Transaction | Moved | Rewound | None = None) -> None:
        self._cursor = cursor
        self._put(Step(cursor, event))

    def _put(self, item: Item) -> None:
        while not self._context.closed.is_set():
            try:
                self.items.put(item, timeout=RETRY_DELAY_SECONDS)
            except queue.Full:
                continue
            return self._context.wake()


def _change(db: int, kind: bytes, key: Any, payload: Any) -> Change:
    value, effects = (None, payload) if isinstance(payload, list) else (payload, [])
    return Change(db, kind.decode(), key, value, effects)
