"""A change stream yields these events.

Each event has the `position` to resume from once it has been handled. It is None while a
snapshot is being delivered. A `shard` is named `number`, or `group/number` in a cluster.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Change:
    db: int
    type: str
    key: bytes | None
    value: bytes | None
    effects: list[list[bytes]]


@dataclass(frozen=True)
class Transaction:
    """These changes come from one command, transaction or script, or are part of a snapshot."""

    shard: str
    changes: list[Change]
    position: str | None = None


@dataclass(frozen=True)
class Moved:
    """These slots have left the shard. The stream follows them by itself."""

    shard: str
    first: int
    last: int
    position: str | None = None


@dataclass(frozen=True)
class Rewound:
    """A failover, restore or repair has discarded the shard's changes after `cursor`."""

    shard: str
    cursor: str
    position: str | None = None


@dataclass(frozen=True)
class Progress:
    """The position has advanced past records that produced no changes."""

    position: str


Event = Transaction | Moved | Rewound | Progress
