"""This package is a Ruvio client built on redis-py. The asyncio client is in `ruvio.aio`."""

from ._blocks import Allowance, Attempt, Fill
from ._client import ChangeStream, Client, connect
from ._errors import (
    ClaimLost,
    Conflict,
    CrossSlot,
    InProgress,
    LeaseLost,
    NoReplicas,
    NotAcquired,
    OutcomeUnknown,
    Resync,
    Unavailable,
    Unconfirmed,
    VersionMismatch,
    WrongType,
    server_text,
)
from ._events import Change, Event, Moved, Progress, Rewound, Transaction
from ._lease import Lease
from ._slots import hash_slot

__all__ = [
    "Allowance",
    "Attempt",
    "Change",
    "ChangeStream",
    "ClaimLost",
    "Client",
    "Conflict",
    "CrossSlot",
    "Event",
    "Fill",
    "InProgress",
    "Lease",
    "LeaseLost",
    "Moved",
    "NoReplicas",
    "NotAcquired",
    "OutcomeUnknown",
    "Progress",
    "Resync",
    "Rewound",
    "Transaction",
    "Unavailable",
    "Unconfirmed",
    "VersionMismatch",
    "WrongType",
    "connect",
    "hash_slot",
    "server_text",
]
