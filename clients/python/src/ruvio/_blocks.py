"""Each building block is a typed method, written once for the blocking and the async client."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, Generic, Literal, ParamSpec, TypeVar, overload

from ._errors import Conflict, InProgress

POLL_SECONDS = 0.02

Text = str | bytes
Value = str | bytes | int | float
P = ParamSpec("P")
T = TypeVar("T")
Mode = TypeVar("Mode", Literal["blocking"], Literal["asyncio"])


@dataclass(frozen=True)
class Allowance:
    """A rate limiter answers with an allowance, which is true if the call may pass."""

    allowed: bool
    remaining: int
    retry_after_ms: int

    def __bool__(self) -> bool:
        return self.allowed


@dataclass(frozen=True)
class Attempt:
    """`idem_begin` answers with the state of a request, and its result if it has completed."""

    state: Literal["acquired", "pending", "completed", "conflict"]
    result: bytes | None


def known_result(attempt: Attempt) -> bytes | None:
    """Returns the stored result, or None if the caller must do the work."""
    if attempt.state == "pending":
        raise InProgress("another attempt at this request is under way")
    if attempt.state == "conflict":
        raise Conflict("the key has been used for another request")
    return attempt.result


@dataclass(frozen=True)
class Fill:
    """A caller that gets a `token` must load the value, and pass both to `fill_set`."""

    state: Literal["hit", "fill", "busy", "stale"]
    value: bytes | None
    token: str | None


@dataclass(frozen=True)
class Call(Generic[T]):
    words: list[Value]
    convert: Callable[[Any], T]


class command(Generic[P, T]):
    """Turns a method that builds a `Call` into a method that sends it, blocking or awaitable."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Call[T]]) -> None:
        self._describe = describe
        self.__doc__ = describe.__doc__

    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...

    @overload
    def __get__(self, client: "Blocks[Literal['blocking']]", owner: type) -> Callable[P, T]: ...

    @overload
    def __get__(
        self, client: "Blocks[Literal['asyncio']]", owner: type
    ) -> Callable[P, Awaitable[T]]: ...

    def __get__(self, client: Any, owner: type) -> Any:
        @wraps(self._describe)
        def method(client: Any, /, *args: P.args, **options: P.kwargs) -> Any:
            return client._run(self._describe(client, *args, **options))

        return method if client is None else method.__get__(client, owner)


def _option(name: str, value: Value | None) -> list[Value]:
    return [] if value is None else [name, value]


def _number_or_none(reply: Any) -> int | None:
    return None if reply is None else int(reply)


def _pair_or_none(reply: Any) -> tuple[int, int] | None:
    return None if reply is None else (int(reply[0]), int(reply[1]))


def _allowance(reply: Any) -> Allowance:
    return Allowance(reply[0] >= 0, max(reply[0], 0), reply[1])


def _attempt(reply: Any) -> Attempt:
    return Attempt(reply[0].decode(), reply[1] if len(reply) > 1 else None)


def _fill(reply: Any) -> Fill:
    state = reply[0].decode().lower()
    value, token = (None, reply[1]) if state == "fill" else [*reply[1:], None][:2]
    return Fill(state, value, token and token.decode())


def _scored(reply: Any) -> list[tuple[bytes, float]]:
    is_flat = bool(reply) and not isinstance(reply[0], list)
    pairs = zip(reply[::2], reply[1::2], strict=True) if is_flat else reply
    return [(member, float(score)) for member, score in pairs]


def _text(reply: Any) -> str:
    return reply.decode() if isinstance(reply, bytes) else str(reply)


class Blocks(Generic[Mode]):
    @command
    def lease(self, key: Text, ttl_ms: int) -> Call[int | None]:
        """Returns a fencing token, or None while another client holds the lease."""
        return Call(["LEASE", key, ttl_ms], _number_or_none)

    @command
    def semaphore(self, key: Text, holders: int, ttl_ms: int) -> Call[int | None]:
        """Returns a fencing token, or None while all places are taken."""
        return Call(["SEMAPHORE", key, holders, ttl_ms], _number_or_none)

    @command
    def renew(self, key: Text, token: int, ttl_ms: int) -> Call[bool]:
        return Call(["RENEW", key, token, ttl_ms], bool)

    @command
    def release(self, key: Text, token: int) -> Call[bool]:
        return Call(["RELEASE", key, token], bool)

    @command
    def once(self, key: Text, ttl_ms: int) -> Call[bool]:
        """Returns true for the first caller only."""
        return Call(["ONCE", key, ttl_ms], bool)

    @command
    def limit_fixed(self, key: Text, most: int, window_ms: int) -> Call[Allowance]:
        return Call(["LIMIT", key, most, window_ms, "WITHRETRY"], _allowance)

    @command
    def limit_sliding(self, key: Text, most: int, window_ms: int) -> Call[Allowance]:
        return Call(["LIMIT", key, most, window_ms, "SLIDING", "WITHRETRY"], _allowance)

    @command
    def limit_tokens(
        self, key: Text, capacity: int, refill_ms: int, cost: int = 1
    ) -> Call[Allowance]:
        mode: list[Value] = ["TOKENS", "COST", cost, "WITHRETRY"]
        return Call(["LIMIT", key, capacity, refill_ms, *mode], _allowance)

    @command
    def idem_begin(self, key: Text, fingerprint: Text, owner: Text, ttl_ms: int) -> Call[Attempt]:
        return Call(["IDEM", key, "BEGIN", fingerprint, owner, ttl_ms], _attempt)

    @command
    def idem_complete(self, key: Text, fingerprint: Text, owner: Text, result: Value) -> Call[bool]:
        return Call(["IDEM", key, "COMPLETE", fingerprint, owner, result], bool)

    @command
    def idem_abort(self, key: Text, fingerprint: Text, owner: Text) -> Call[bool]:
        return Call(["IDEM", key, "ABORT", fingerprint, owner], bool)

    @command
    def set_if_equal(
        self, key: Text, value: Value, expected: Value, ttl_ms: int | None = None
    ) -> Call[bool]:
        return Call(["SET", key, value, "IFEQ", expected, *_option("PX", ttl_ms)], bool)

    @command
    def set_if_greater(self, key: Text, value: int, ttl_ms: int | None = None) -> Call[bool]:
        return Call(["SET", key, value, "IFGT", *_option("PX", ttl_ms)], bool)

    @command
    def set_if_less(self, key: Text, value: int, ttl_ms: int | None = None) -> Call[bool]:
        return Call(["SET", key, value, "IFLT", *_option("PX", ttl_ms)], bool)

    @command
    def delete_if_equal(self, key: Text, expected: Value) -> Call[bool]:
        return Call(["DELEX", key, "IFEQ", expected], bool)

    @command
    def incr_up_to(self, key: Text, amount: int, limit: int) -> Call[int | None]:
        """Returns the sum, or None if it would be above the limit."""
        return Call(["INCRBY", key, amount, "MAX", limit], _number_or_none)

    @command
    def take(self, key: Text, amount: int) -> Call[int | None]:
        """Returns what is left, or None if there is too little."""
        return Call(["TAKE", key, amount], _number_or_none)

    @command
    def transfer(
        self, source: Text, target: Text, amount: int, limit: int | None = None
    ) -> Call[tuple[int, int] | None]:
        """Returns both new values, or None if the source has too little or the target no room."""
        return Call(["TRANSFER", source, target, amount, *_option("MAX", limit)], _pair_or_none)

    @command
    def set_versioned(self, key: Text, value: Value, version: int | None = None) -> Call[int]:
        """Returns the new version. Raises `VersionMismatch`."""
        return Call(["SETV", key, value, *([] if version is None else [version])], int)

    @command
    def fill_get(self, key: Text, fill_ms: int) -> Call[Fill]:
        return Call(["FILLGET", key, fill_ms], _fill)

    @command
    def fill_set(
        self, key: Text, value: Value, ttl_ms: int, token: str, stale_ms: int | None = None
    ) -> Call[bool]:
        return Call(["FILLSET", key, value, ttl_ms, token, *_option("SWR", stale_ms)], bool)

    @command
    def lpush_capped(self, key: Text, cap: int, *values: Value) -> Call[int]:
        return Call(["LPUSHCAP", key, cap, *values], int)

    @command
    def rpush_capped(self, key: Text, cap: int, *values: Value) -> Call[int]:
        return Call(["RPUSHCAP", key, cap, *values], int)

    @command
    def zpop_by_score(
        self, key: Text, highest: float, count: int = 1, lowest: float | None = None
    ) -> Call[list[tuple[bytes, float]]]:
        options: list[Value] = [*_option("MIN", lowest), "COUNT", count, "WITHSCORES"]
        return Call(["ZPOPBYSCORE", key, highest, *options], _scored)

    @command
    def zmove_due(self, key: Text, target: Text, highest: float, count: int = 1) -> Call[int]:
        return Call(["ZMOVEDUE", key, target, highest, "COUNT", count], int)

    @command
    def xadd_delayed(self, key: Text, delay_ms: int, fields: dict[str, Value]) -> Call[str]:
        """Adds an entry that consumer groups get only after the delay, and returns its id."""
        pairs: list[Value] = [word for pair in fields.items() for word in pair]
        return Call(["XADD", key, "DELAY", delay_ms, "*", *pairs], _text)
