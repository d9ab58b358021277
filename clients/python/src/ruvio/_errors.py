"""These errors have no class in redis-py. All are subclasses of `redis.RedisError`."""

import redis
from redis.exceptions import ClusterCrossSlotError, RedisClusterException

# redis-py raises one of these when a server or the network fails.
FAILURES = (redis.RedisError, RedisClusterException)


class OutcomeUnknown(redis.RedisError):
    """The connection failed after the command was sent. It may have run, and was not resent."""


class Unavailable(redis.ConnectionError):
    """No server was found to send the command to. It has not run."""


class CrossSlot(ClusterCrossSlotError):
    """The keys are in several slots. The command was not sent."""


class WrongType(redis.ResponseError):
    """The key holds another type."""


class VersionMismatch(redis.ResponseError):
    """The stored version differs from the version that the caller gave."""


class NoReplicas(redis.ResponseError):
    """The command was refused, because too few replicas are available."""


class Unconfirmed(redis.ResponseError):
    """The write has run, but too few replicas confirmed it in time. A failover can undo it."""


class NotAcquired(redis.RedisError):
    """Others held the lease for all the time that the caller would wait."""


class LeaseLost(redis.RedisError):
    """The lease ended before its holder gave it up."""


class InProgress(redis.RedisError):
    """Another attempt at this request is under way."""


class Conflict(redis.RedisError):
    """The key has been used for a request with another fingerprint."""


class ClaimLost(redis.RedisError):
    """The work is done, but the server may not have recorded that, so it may be done again."""

    def __init__(self, result: bytes) -> None:
        super().__init__("the work is done, but its result may not be stored")
        self.result = result


class Resync(redis.RedisError):
    """The changes after the position are gone. Start again from a snapshot."""


# The first matching prefix decides the error's class.
_BY_PREFIX: dict[str, type[redis.ResponseError]] = {
    "WRONGTYPE ": WrongType,
    "ERR version mismatch": VersionMismatch,
    "NOREPLICAS Too few replicas have confirmed": Unconfirmed,
    "NOREPLICAS ": NoReplicas,
}


def server_text(error: redis.RedisError) -> str:
    """Returns the error as the server wrote it, with the first word that redis-py may remove."""
    text, code = str(error), error.status_code
    return text if code is None or text.startswith(f"{code} ") else f"{code} {text}"


def typed(error: redis.ResponseError) -> redis.ResponseError:
    text = server_text(error)
    for prefix, kind in _BY_PREFIX.items():
        if text.startswith(prefix):
            return kind(text, status_code=error.status_code)
    return error
