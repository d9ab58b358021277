"""These subclasses of redis-py's connections ask for durability, find the primary and never resend.

redis-py resends after a `ConnectionError` or `TimeoutError`. So only a connection that could not
be opened raises these errors, and a connection that fails later raises `OutcomeUnknown`.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import redis
import redis.asyncio

from ._discovery import Discovery
from ._errors import OutcomeUnknown, server_text, typed

# Only these exact classes mean a dropped connection. Their subclasses are replies, such as
# LOADING, which say that the command has not run.
_DROPS = (redis.ConnectionError, redis.TimeoutError)
_NO_LONGER_PRIMARY = ("READONLY ", "MASTERDOWN ", "NOREPLICAS Primary lease expired")


class _LinkBase:
    """The blocking and the asyncio connection share this handling of errors."""

    opening: ClassVar[list[list[str | int]]]
    discovery: ClassVar[Discovery | None]
    _is_opening = False
    _drop: BaseException | None = None

    @contextmanager
    def _handshake(self) -> Iterator[None]:
        self._is_opening = True
        self._drop = None
        try:
            yield
        finally:
            self._is_opening = False

    @contextmanager
    def _sending(self) -> Iterator[None]:
        """Defers a failure until the read, so that a pipeline still goes to its other ports."""
        try:
            yield
        except _DROPS as error:
            if self._is_opening or type(error) not in _DROPS:
                raise
            self._drop = error

    @contextmanager
    def _reading(self, link: Any, options: dict[str, Any]) -> Iterator[None]:
        # Subscribers and monitors have nothing to resend, and redis-py reconnects them itself.
        awaits_reply = not (
            self._is_opening
            or options.get("push_request")
            or options.get("disconnect_on_error") is False
        )
        try:
            if awaits_reply and self._drop:
                raise self._drop
            yield
        except redis.ResponseError as error:
            if self.discovery and server_text(error).startswith(_NO_LONGER_PRIMARY):
                link.mark_for_reconnect()
            raise typed(error) from None
        except _DROPS as error:
            if not awaits_reply or type(error) not in _DROPS:
                raise
            self._drop = error
            raise OutcomeUnknown(f"the command may or may not have run. {error}") from error


def _with_typed_errors(reply: Any) -> Any:
    """Converts the errors inside a reply to EXEC to their specific classes."""
    if type(reply) is list:
        for index, item in enumerate(reply):
            if isinstance(item, redis.ResponseError):
                reply[index] = typed(item)
    return reply


class Link(_LinkBase, redis.Connection):
    def _connect(self) -> Any:
        if self.discovery:
            self.host, self.port = self.discovery.discover().shards[0].primary
        return super()._connect()

    def on_connect_check_health(self, check_health: bool = True) -> None:
        with self._handshake():
            super().on_connect_check_health(check_health)
            for command in self.opening:
                self.send_command(*command, check_health=False)
                self.read_response()

    def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        self.connect_check_health(check_health=False)
        with self._sending():
            super().send_packed_command(command, check_health)

    def read_response(self, *args: Any, **options: Any) -> Any:
        with self._reading(self, options):
            return _with_typed_errors(super().read_response(*args, **options))


class AsyncLink(_LinkBase, redis.asyncio.Connection):
    async def _connect(self) -> None:
        if self.discovery:
            layout = await asyncio.to_thread(self.discovery.discover)
            self.host, self.port = layout.shards[0].primary
        await super()._connect()

    async def on_connect_check_health(self, check_health: bool = True) -> None:
        with self._handshake():
            await super().on_connect_check_health(check_health)
            for command in self.opening:
                await self.send_command(*command, check_health=False)
                await self.read_response()

    async def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        if not self.is_connected:
            await self.connect_check_health(check_health=False)
        with self._sending():
            await super().send_packed_command(command, check_health)

    async def read_response(self, *args: Any, **options: Any) -> Any:
        with self._reading(self, options):
            return _with_typed_errors(await super().read_response(*args, **options))


def link_class(
    base: type[Link | AsyncLink],
    tls: bool,
    opening: list[str | int] | None,
    discovery: Discovery | None = None,
) -> Any:
    """Builds a class with these settings, as a cluster client passes no custom arguments on."""
    secure = redis.SSLConnection if base is Link else redis.asyncio.SSLConnection
    members = {"opening": [opening] if opening else [], "discovery": discovery}
    return type(base.__name__, (base, secure) if tls else (base,), members)
