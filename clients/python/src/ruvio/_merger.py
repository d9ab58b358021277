"""Joins the feeds of all shards, so that each key's changes stay in order across moves."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import redis

from ._discovery import Finder
from ._errors import Resync, Unavailable
from ._events import Event, Progress
from ._feed import (
    PAUSE_SECONDS,
    SNAPSHOT,
    After,
    Feed,
    Gone,
    Item,
    Step,
    Surroundings,
    group_of,
    has_reached,
    shard_of,
)
from ._settings import Address

_SURVEY_SECONDS = 5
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
    """Where each shard's primary is."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self.addresses: dict[str, Address] = {}
        self.problem: redis.RedisError | None = None
        self.whole_surveys = 0

    def survey(self) -> None:
        """Forgets a shard only when all the others have answered."""
        found, problem = {}, None
        try:
            for shard in self._finder.survey().shards:
                try:
                    found[self._name_at(shard.primary)] = shard.primary
                except redis.RedisError as error:
                    problem = error
        except redis.RedisError as error:
            problem = error
        self.addresses, self.problem = (self.addresses | found if problem else found), problem
        self.whole_surveys += problem is None

    def _name_at(self, address: Address) -> str:
        with self._finder.probe(address) as probe:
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
    """Making one blocks until every feed is subscribed. `poll` never does."""

    def __init__(
        self, finder: Finder, start: str, options: list[str | bytes], wake: Callable[[], None]
    ) -> None:
        self.closed = threading.Event()
        self._survey_wanted = threading.Event()
        self._directory = Directory(finder)
        self._around = Surroundings(
            finder, options, self.closed, self._directory.locate, self._survey_wanted.set, wake
        )
        self._feeds: list[Feed] = []
        self._next: dict[str, Item] = {}
        # How far each shard has been delivered. Those that are gone stay, for marks to come.
        self._cursors: dict[str, str | None] = {}
        self._missed_at: dict[str, int] = {}
        try:
            self._subscribe(start)
        except BaseException:
            self.close()
            raise
        self.position = self._position()
        self._announced = time.monotonic()
        threading.Thread(target=self._keep_surveying, name="ruvio-survey", daemon=True).start()

    def _subscribe(self, start: str) -> None:
        is_position = start not in ("now", "snapshot")
        saved = {shard_of(cursor): cursor for cursor in start.split(",")} if is_position else {}
        self._directory.survey()
        if self._directory.problem:
            raise self._directory.problem
        addresses = self._directory.addresses
        if is_position and saved.keys().isdisjoint(addresses):
            raise Resync("none of the position's shards is here")
        self._cursors = {shard: cursor.rpartition("/")[2] for shard, cursor in saved.items()}
        for shard, address in addresses.items():
            otherwise = {"now": "NOW", "snapshot": SNAPSHOT}.get(start, _beginning(shard))
            feed = Feed(shard, self._cursors.get(shard) or otherwise, self._around)
            self._feeds.append(feed)
            self._cursors[shard] = feed.subscribe(address)
        for feed in self._feeds:
            feed.start()

    def _keep_surveying(self) -> None:
        while not self.closed.wait(PAUSE_SECONDS):
            self._survey_wanted.wait(_SURVEY_SECONDS)
            self._survey_wanted.clear()
            if not self.closed.is_set():
                self._directory.survey()
                self._around.wake()

    def _follow_new_shards(self) -> None:
        for shard in self._directory.addresses.keys() - {feed.shard for feed in self._feeds}:
            start = self._cursors[shard] = self._cursors.get(shard) or _beginning(shard)
            self._feeds.append(feed := Feed(shard, start, self._around))
            feed.start()

    def poll(self) -> Event | None:
        """The next event, or None until `wake` has been called."""
        self._follow_new_shards()
        while taken := self._take():
            feed, item = taken
            if isinstance(item, Gone):
                self._feeds.remove(feed)
            elif isinstance(item, Step):
                self._cursors[feed.shard] = item.cursor
                if item.event:
                    return replace(item.event, position=self._announce())
        position = self._position()
        is_due = time.monotonic() >= self._announced + _PROGRESS_SECONDS
        if position and position != self.position and (is_due or not self.position):
            self._announce()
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
                # The others come first next time.
                self._feeds.append(self._feeds.pop(index))
                return feed, self._next.pop(feed.shard)
        return None

    def _has_reached(self, mark: After) -> bool:
        cursor = self._cursors.get(mark.shard)
        if cursor and has_reached(cursor, mark.cursor):
            return True
        if all(feed.shard != mark.shard for feed in self._feeds):
            # It may be new. The survey that is under way can have begun before it joined.
            surveys = self._directory.whole_surveys
            if surveys >= self._missed_at.setdefault(mark.shard, surveys) + 2:
                raise Resync(f"shard {mark.shard} was removed before all its changes were read")
            self._survey_wanted.set()
        return False

    def _position(self) -> str | None:
        cursors = sorted(self._cursors.items())
        if not all(cursor for _, cursor in cursors):
            return None
        return ",".join(f"{group_of(shard)}{cursor}" for shard, cursor in cursors)

    def _announce(self) -> str | None:
        self.position, self._announced = self._position(), time.monotonic()
        return self.position

    def close(self) -> None:
        self.closed.set()
        self._survey_wanted.set()
        for feed in list(self._feeds):
            feed.disconnect()
        self._around.wake()
