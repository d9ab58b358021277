"""A change stream merges all shards' feeds, keeping each key's order across slot migrations."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import redis

from ._discovery import Discovery
from ._errors import Resync, Unavailable
from ._events import Event, Progress
from ._feed import (
    RETRY_DELAY_SECONDS,
    SNAPSHOT,
    After,
    Feed,
    FeedContext,
    Item,
    ShardRemoved,
    Step,
    group_of,
    has_reached,
    shard_of,
)
from ._settings import Address

_REFRESH_SECONDS = 5
_PROGRESS_SECONDS = 1


def feed_options(
    match: str | bytes | None, types: Sequence[str], values: bool, effects: bool, committed: bool
) -> list[str | bytes]:
    if values and effects:
        raise ValueError("a stream has either values or effects")
    options: list[str | bytes] = ["MATCH", match] if match is not None else []
    if types:
        options += ["TYPES", ",".join(types)]
    flags = {"VALUES": values, "EFFECTS": effects, "COMMITTED": committed}
    return options + [name for name, is_set in flags.items() if is_set]


def _beginning(shard: str) -> str:
    return f"0:{shard.rpartition('/')[2]}:0"


class Directory:
    """A directory tells a change stream where each shard's primary is."""

    def __init__(self, discovery: Discovery) -> None:
        self._discovery = discovery
        self.addresses: dict[str, Address] = {}
        self.problem: redis.RedisError | None = None
        self.complete_refreshes = 0

    def refresh(self) -> None:
        """Looks all primaries up again. Drops a shard only if all other shards have answered."""
        found, problem = {}, None
        try:
            for shard in self._discovery.discover().shards:
                try:
                    found[self._name_at(shard.primary)] = shard.primary
                except redis.RedisError as error:
                    problem = error
        except redis.RedisError as error:
            problem = error
        self.addresses = self.addresses | found if problem else found
        self.problem = problem
        self.complete_refreshes += problem is None

    def _name_at(self, address: Address) -> str:
        with self._discovery.probe(address) as probe:
            info = probe.info()
        if "ruvio_shard_id" not in info:
            raise Unavailable(f"{address} is no Ruvio server")
        group = info.get("ruvio_cluster_group")
        return (f"{group}/" if group else "") + info["ruvio_shard_id"]

    def locate(self, shard: str) -> Address | None:
        address = self.addresses.get(shard)
        if address is None and self.problem:
            raise self.problem
        return address


class Merger:
    """Creating a merger blocks until every feed has subscribed. `poll` never blocks."""

    def __init__(
        self, discovery: Discovery, start: str, options: list[str | bytes], wake: Callable[[], None]
    ) -> None:
        self.closed = threading.Event()
        self._refresh_requested = threading.Event()
        self._directory = Directory(discovery)
        self._context = FeedContext(
            discovery,
            options,
            self.closed,
            self._directory.locate,
            self._refresh_requested.set,
            wake,
        )
        self._feeds: list[Feed] = []
        self._next: dict[str, Item] = {}
        # How far each shard has been delivered. Removed shards stay, as later marks may name them.
        self._cursors: dict[str, str | None] = {}
        self._missed_at: dict[str, int] = {}
        try:
            self._subscribe(start)
        except BaseException:
            self.close()
            raise
        self.position = self._position()
        self._published_at = time.monotonic()
        threading.Thread(
            target=self._refresh_periodically, name="ruvio-refresh", daemon=True
        ).start()

    def _subscribe(self, start: str) -> None:
        is_position = start not in ("now", "snapshot")
        saved = {shard_of(cursor): cursor for cursor in start.split(",")} if is_position else {}
        self._directory.refresh()
        if self._directory.problem:
            raise self._directory.problem
        addresses = self._directory.addresses
        if is_position and saved.keys().isdisjoint(addresses):
            raise Resync("none of the position's shards is here")
        self._cursors = {shard: cursor.rpartition("/")[2] for shard, cursor in saved.items()}
        for shard, address in addresses.items():
            otherwise = {"now": "NOW", "snapshot": SNAPSHOT}.get(start, _beginning(shard))
            feed = Feed(shard, self._cursors.get(shard) or otherwise, self._context)
            self._feeds.append(feed)
            self._cursors[shard] = feed.subscribe(address)
        for feed in self._feeds:
            feed.start()

    def _refresh_periodically(self) -> None:
        while not self.closed.wait(RETRY_DELAY_SECONDS):
            self._refresh_requested.wait(_REFRESH_SECONDS)
            self._refresh_requested.clear()
            if not self.closed.is_set():
                self._directory.refresh()
                self._context.wake()

    def _follow_new_shards(self) -> None:
        for shard in self._directory.addresses.keys() - {feed.shard for feed in self._feeds}:
            start = self._cursors[shard] = self._cursors.get(shard) or _beginning(shard)
            self._feeds.append(feed := Feed(shard, start, self._context))
            feed.start()

    def poll(self) -> Event | None:
        """Returns the next event. After None, the caller should wait for a call of `wake`."""
        self._follow_new_shards()
        while taken := self._take():
            feed, item = taken
            if isinstance(item, ShardRemoved):
                self._feeds.remove(feed)
            elif isinstance(item, Step):
                self._cursors[feed.shard] = item.cursor
                if item.event:
                    return replace(item.event, position=self._publish_position())
        position = self._position()
        is_due = time.monotonic() >= self._published_at + _PROGRESS_SECONDS
        if position and position != self.position and (is_due or not self.position):
            self._publish_position()
            return Progress(position)
        return None

    def _take(self) -> tuple[Feed, Item] | None:
        for index, feed in enumerate(self._feeds):
            if feed.shard not in self._next and not feed.items.empty():
                self._next[feed.shard] = feed.items.get()
            item = self._next.get(feed.shard)
            if isinstance(item, Exception):
                raise item
            if item and (not isinstance(item, After) or self._has_reached(item)):
                # The feed moves to the back, so that the other feeds come first next time.
                self._feeds.append(self._feeds.pop(index))
                return feed, self._next.pop(feed.shard)
        return None

    def _has_reached(self, mark: After) -> bool:
        cursor = self._cursors.get(mark.shard)
        if cursor and has_reached(cursor, mark.cursor):
            return True
        if all(feed.shard != mark.shard for feed in self._feeds):
            # The shard may be new, and the refresh under way may have begun before it joined.
            refreshes = self._directory.complete_refreshes
            if refreshes >= self._missed_at.setdefault(mark.shard, refreshes) + 2:
                raise Resync(f"shard {mark.shard} was removed before all its changes were read")
            self._refresh_requested.set()
        return False

    def _position(self) -> str | None:
        cursors = sorted(self._cursors.items())
        if not all(cursor for _, cursor in cursors):
            return None
        return ",".join(f"{group_of(shard)}{cursor}" for shard, cursor in cursors)

    def _publish_position(self) -> str | None:
        self.position = self._position()
        self._published_at = time.monotonic()
        return self.position

    def close(self) -> None:
        self.closed.set()
        self._refresh_requested.set()
        for feed in list(self._feeds):
            feed.disconnect()
        self._context.wake()
