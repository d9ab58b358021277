"""Discovery finds the shards, primaries and replicas behind the addresses in a URL."""

from dataclasses import dataclass
from typing import Any, Self

import redis
from redis.exceptions import ClusterDownError, NoPermissionError

from ._errors import Unavailable, server_text
from ._settings import Address, Settings

PROBE_SECONDS = 2


@dataclass(frozen=True)
class Shard:
    primary: Address
    replicas: list[Address]
    slots: list[range]


@dataclass(frozen=True)
class Layout:
    is_sharded: bool
    shards: list[Shard]
    reported_by: Address

    def members(self) -> list[Address]:
        primaries = [shard.primary for shard in self.shards]
        return primaries + [replica for shard in self.shards for replica in shard.replicas]


class Probe:
    """A probe is an unpooled connection, whose replies come as the server sent them."""

    def __init__(self, settings: Settings, address: Address, credentials: dict[str, Any]) -> None:
        kind = redis.SSLConnection if settings.tls else redis.Connection
        self.address = address
        self._link = kind(
            host=address.host,
            port=address.port,
            protocol=2,
            socket_timeout=PROBE_SECONDS,
            socket_connect_timeout=PROBE_SECONDS,
            **credentials,
            **settings.tls_options(),
        )

    def send(self, *words: str | bytes | int) -> None:
        self._link.send_command(*words)

    def receive(self, seconds: float = PROBE_SECONDS) -> Any:
        return self._link.read_response(timeout=seconds)

    def call(self, *words: str | bytes | int) -> Any:
        self.send(*words)
        return self.receive()

    def info(self) -> dict[str, str]:
        lines = self.call("INFO", "server").decode(errors="replace").splitlines()
        return {name: value for name, _, value in (line.partition(":") for line in lines)}

    def close(self) -> None:
        self._link.disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Discovery:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._members: list[Address] = []
        self._group = settings.group
        # Whether the primary can change, so that each new connection must look it up.
        self.follows_primary = len(settings.addresses) > 1

    def probe(self, address: Address) -> Probe:
        return Probe(self.settings, address, self.settings.credentials())

    def discover(self) -> Layout:
        problems = []
        for address in dict.fromkeys([*self.settings.addresses, *self._members]):
            try:
                layout = self._ask(address)
            except redis.AuthenticationError:
                raise
            except redis.RedisError as error:
                problems.append(f"{address}: {server_text(error)}")
                continue
            if layout.is_sharded:
                self._members = layout.members()
            return layout
        raise Unavailable(f"found no primary. {'; '.join(problems)}")

    def _ask(self, address: Address) -> Layout:
        named = self.settings.group or self.settings.coordinator_password
        if named and address in self.settings.addresses:
            return self._ask_coordinator(address)
        with self.probe(address) as probe:
            try:
                role = self._role(probe)
            except (redis.AuthenticationError, redis.ResponseError) as refusal:
                # The address may be a coordinator, which does not know the servers' users.
                if self._is_open_coordinator(address):
                    return self._ask_coordinator(address)
                raise refusal from None
            if role[0] == b"sentinel":
                return self._ask_coordinator(address)
            return self._ask_server(probe, role)

    def _is_open_coordinator(self, address: Address) -> bool:
        try:
            with Probe(self.settings, address, {}) as probe:
                return bool(probe.call("ROLE")[0] == b"sentinel")
        except (redis.AuthenticationError, redis.ResponseError):
            return False

    def _role(self, probe: Probe) -> Any:
        try:
            return probe.call("ROLE")
        except NoPermissionError:
            if self.follows_primary:
                raise
            return [b"master", 0, []]

    def _ask_coordinator(self, address: Address) -> Layout:
        credentials = {"password": self.settings.coordinator_password}
        with Probe(self.settings, address, credentials) as probe:
            role = probe.call("ROLE")
            if role[0] != b"sentinel":
                raise Unavailable("it is no coordinator")
            self.follows_primary = True
            groups = [self._group] if self._group else [name.decode() for name in role[1]]
            primaries = [probe.call("SENTINEL", "get-master-addr-by-name", g) for g in groups]
        problem: redis.RedisError = Unavailable("it knows no such group")
        for host, port in filter(None, primaries):
            try:
                with self.probe(Address(host.decode(), int(port))) as server:
                    if len(groups) > 1 and not server.info().get("ruvio_cluster_group"):
                        raise Unavailable("it has several groups, so the URL must name one")
                    layout = self._ask_server(server, self._role(server))
                if not layout.is_sharded:
                    # The client keeps to this group, even if the coordinators later manage more.
                    self._group = groups[0]
                return layout
            except redis.RedisError as error:
                problem = error
        raise problem

    def _ask_server(self, probe: Probe, role: Any) -> Layout:
        try:
            return Layout(
                True, _parse_nodes(probe.call("CLUSTER", "NODES").decode()), probe.address
            )
        except ClusterDownError:
            raise
        except redis.ResponseError:
            pass
        is_primary = role[0] == b"master"
        if self.follows_primary and not is_primary:
            raise Unavailable(f"{probe.address} is a replica")
        listed = role[2] if is_primary else []
        replicas = [Address(host.decode(), int(port)) for host, port, _ in listed]
        return Layout(False, [Shard(probe.address, replicas, [range(16384)])], probe.address)


def _parse_nodes(text: str) -> list[Shard]:
    """Each line is `id host:port@bus flags primary ping pong epoch link slots...`."""
    nodes = [line.split() for line in text.splitlines()]

    def address(node: list[str]) -> Address:
        host, _, port = node[1].partition("@")[0].rpartition(":")
        return Address(host.strip("[]"), int(port))

    def slots(word: str) -> range:
        first, _, last = word.partition("-")
        return range(int(first), int(last or first) + 1)

    return [
        Shard(
            address(node),
            [address(other) for other in nodes if other[3] == node[0]],
            [slots(word) for word in node[8:] if not word.startswith("[")],
        )
        for node in nodes
        if "master" in node[2].split(",")
    ]
