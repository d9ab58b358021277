"""A client's settings are parsed from its URL."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

_NUMBERS = ("replicas", "replicas_timeout_ms", "timeout_ms")
_FILES = ("tls_ca", "tls_cert", "tls_key")
_TEXTS = ("group", "read", "coordinator_password", *_FILES)
_READ_POLICIES = ("primary", "prefer-replica", "replica")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Settings:
    addresses: tuple[Address, ...]
    tls: bool
    username: str | None
    password: str | None = field(repr=False)
    db: int
    group: str | None = None
    read: str = "primary"
    replicas: int = 0
    replicas_timeout_ms: int | None = None
    timeout_ms: int | None = None
    coordinator_password: str | None = field(default=None, repr=False)
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None

    def credentials(self) -> dict[str, Any]:
        return {"username": self.username, "password": self.password}

    def tls_options(self) -> dict[str, Any]:
        if not self.tls:
            return {}
        return {
            "ssl_ca_certs": self.tls_ca,
            "ssl_certfile": self.tls_cert,
            "ssl_keyfile": self.tls_key,
        }

    def durability_command(self) -> list[str | int] | None:
        if not self.replicas:
            return None
        command: list[str | int] = ["CLIENT", "DURABILITY", "REPLICAS", self.replicas]
        if self.replicas_timeout_ms is not None:
            command += ["TIMEOUT", self.replicas_timeout_ms]
        return command


def parse_url(url: str) -> Settings:
    """No error quotes a value: in a mistyped URL, any part can be the password."""
    scheme, _, rest = url.partition("://")
    if scheme not in ("redis", "rediss"):
        raise ValueError("the URL must begin with redis:// or rediss://")
    rest, _, query = rest.partition("?")
    authority, _, db = rest.partition("/")
    user, _, hosts = authority.rpartition("@")
    username, _, password = user.partition(":")
    settings = Settings(
        addresses=tuple(map(_address, hosts.split(","))),
        tls=scheme == "rediss",
        username=unquote(username) or None,
        password=unquote(password) or None,
        db=_number("the database", db or "0"),
        **_parameters(query),
    )
    if settings.read not in _READ_POLICIES:
        raise ValueError(f"read must be one of {', '.join(_READ_POLICIES)}")
    if not settings.tls and any(getattr(settings, name) for name in _FILES):
        raise ValueError("the tls_ parameters need rediss://")
    return settings


def _address(text: str) -> Address:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname:
            return Address(parts.hostname, parts.port or 6379)
    except ValueError:
        pass
    raise ValueError("each address in the URL must be host or host:port")


def _number(name: str, text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"{name} must be a whole number")
    return int(text)


def _parameters(query: str) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    for name, value in parse_qsl(query, keep_blank_values=True):
        if name not in _NUMBERS + _TEXTS:
            raise ValueError(f"unknown parameter. The URL takes {', '.join(_NUMBERS + _TEXTS)}")
        parameters[name] = _number(name, value) if name in _NUMBERS else value
    return parameters
