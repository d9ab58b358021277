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
from local import LocalDeployment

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
        self.sentinel = redis.Sentinel(coordinators)
        for program in PROGRAMS:
            spawn(*program, *(f"{host}:{port}" for host, port in coordinators))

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
        primary = self.sentinel.master_for("main")
        for library in LIBRARIES:
            acknowledged = self.acknowledged(library)
            lost = acknowledged - set(map(int, primary.smembers(library)))
            assert not lost, f"{library} has lost {sorted(lost)}"


def switch_over(local):
    """Moves the primary's role to a replica, while the old primary stays up."""
    assert local.run("up", "--ha").returncode == 0
    coordinator = redis.Redis(*local.coordinators[0])

    def primary():
        return coordinator.sentinel_master("main")["port"]

    old = primary()
    coordinator.execute_command("COORDINATOR", "FAILOVER", "main")
    until(lambda: primary() != old, "a new primary")


def test_clients_follow_the_primary_and_lose_nothing(local, spawn, directory):
    assert local.run("up", "--ha").returncode == 0
    sentinel = redis.Sentinel(local.coordinators)
    until(lambda: len(sentinel.discover_slaves("main")) == 2, "both replicas")
    replicas = sentinel.discover_slaves("main")
    writers = Writers(spawn, directory, local.coordinators)
    writers.await_writes()
    for host, port in replicas:
        assert f"predis found the replica {host}:{port}\n" in writers.output()

    for change_primary in [LocalDeployment.kill_primary]:
        change_primary(local)
        writers.await_writes()
        writers.check_nothing_is_lost()
