"""The Sentinel clients of six libraries write through a change of primary, and lose nothing.

Each program takes the coordinators' addresses, and connects once with its library's defaults. It
then adds 1, 2, 3 and so on to a set that is named after the library, and prints
`acknowledged <library> <number>` after each reply. After an error it goes on with the next number.
All of them share one group, because a failover takes seconds.
"""

import re
from pathlib import Path

import redis

from harness import until

HERE = Path(__file__).parent
INSTALLED = (HERE / "../../target/interop").resolve()
LIBRARIES = ["go-redis", "jedis", "lettuce", "node-redis", "predis", "redisson"]
# The JVM starts sooner without its optimising compiler.
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{INSTALLED}/java:{INSTALLED}/java/lib/*"]
PROGRAMS = [
    ["sentinel-go-redis"],
    [*JAVA, "SentinelWriters"],
    ["node", HERE / "node/sentinel.js"],
    ["php", HERE / "predis.php"],
]


class Writers:
    """The running programs, whose output goes to log files in `directory`."""

    def __init__(self, spawn, directory, coordinators):
        self.directory = directory
        self.coordinators = [redis.Redis(*address) for address in coordinators]
        until(self.know_both_replicas, "the coordinators to list both replicas")
        for program in PROGRAMS:
            spawn(*program, *(f"{host}:{port}" for host, port in coordinators))

    def know_both_replicas(self):
        lists = [coordinator.sentinel_slaves("main") for coordinator in self.coordinators]
        return all([it["flags"] for it in replicas] == ["slave", "slave"] for replicas in lists)

    def primary(self):
        described = self.coordinators[0].sentinel_master("main")
        return described["ip"], described["port"]

    def await_output(self, pattern):
        until(lambda: re.search(pattern, self.output()), f"the output {pattern!r}")

    def output(self):
        return "".join(log.read_text() for log in self.directory.glob("*.log"))

    def acknowledged(self, library):
        return set(map(int, re.findall(rf"acknowledged {library} (\d+)\n", self.output())))

    def await_writes(self):
        """Waits for ten more writes of each library. At most one was sent before this call."""
        wanted = {library: len(self.acknowledged(library)) + 10 for library in LIBRARIES}
        for library, count in wanted.items():
            self.await_count(library, count)

    def await_count(self, library, count):
        until(lambda: len(self.acknowledged(library)) >= count, f"{library} to write")

    def check_nothing_is_lost(self):
        primary = redis.Redis(*self.primary())
        for library in LIBRARIES:
            acknowledged = self.acknowledged(library)
            lost = acknowledged - set(map(int, primary.smembers(library)))
            assert not lost, f"{library} has lost {sorted(lost)}"


def kill_primary(local, writers):
    host, port = writers.primary()
    local.kill_primary()
    writers.await_writes()
    assert local.run("up", "--ha").returncode == 0
    # Redisson takes up a replica only if its `master-host` and `master-port` are the primary's.
    writers.await_output(rf"SentinelConnectionManager - slave: \S*{host}:{port} added")


def switch_over(local, writers):
    old = writers.primary()
    redis.Redis(*local.coordinators[0]).execute_command("COORDINATOR", "FAILOVER", "main")
    until(lambda: writers.primary() != old, "a new primary")
    writers.await_writes()


def test_clients_follow_the_primary_and_lose_nothing(local, spawn, directory):
    assert local.run("up", "--ha").returncode == 0
    writers = Writers(spawn, directory, local.coordinators)
    writers.await_writes()
    replicas = {local.port, local.port + 1, local.port + 2} - {writers.primary()[1]}
    for port in replicas:
        writers.await_output(f"predis found the replica 127.0.0.1:{port}\n")

    for change_primary in [kill_primary, switch_over]:
        change_primary(local, writers)
        host, port = writers.primary()
        writers.await_output(f"idle node-redis moved to {host}:{port}\n")
        writers.check_nothing_is_lost()
