"""The commands of the runbooks print what the manual shows, and the group keeps its data."""

import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from harness import until
from machines import DOCS, HOSTS, PASSWORD, Machines

PAGE = "RUNBOOKS.md"
FORMAT_1 = Path(__file__).parent / "../golden/v1"
KEYS = {f"key:{number}".encode(): b"%d" % number for number in range(100)}
OPTIONS = {"password": PASSWORD, "retry": Retry(NoBackoff(), 0)}
ONLINE = [
    "Rolling restart",
    "Switchover",
    "Replace a member",
    "Replace a member's disk",
    "Replace a coordinator",
    "Replace a coordinator's disk",
]
STUCK = "When a failover does not finish"
UPGRADE = "Upgrade from format 1"
RESTORE = "Restore a group"
RESHARD = "Change the number of shards"


@pytest.fixture
def machines(directory, cleanup):
    return Machines(directory, cleanup)


@pytest.fixture
def group(machines):
    machines.follow("COORDINATOR.md", "Setting it up")
    with primary(machines) as client:
        client.mset(KEYS)
    return machines


def primary(machines):
    coordinators = [("127.0.0.1", machines.port(host, 26379)) for host in HOSTS]
    return redis.Sentinel(coordinators, sentinel_kwargs=OPTIONS, **OPTIONS).master_for("main")


def check_all_members_have_the_keys(machines):
    hosts = [host for host, unit in machines.units if unit == "ruvio"]
    assert len(hosts) == 3
    with primary(machines) as client:
        assert client.set("after", 1)
    for host in hosts:
        with redis.Redis("127.0.0.1", machines.port(host), **OPTIONS) as member:
            until(lambda member=member: member.get("after"), f"the last write to reach {host}")
            assert {key: member.get(key) for key in KEYS} == KEYS


@contextmanager
def losing_no_write(machines):
    """A plain client writes meanwhile. The primary must then have all that was acknowledged."""
    acknowledged, is_over = set(), threading.Event()

    def write():
        with primary(machines) as client:
            for number in count():
                with suppress(redis.ConnectionError, redis.ResponseError):
                    client.sadd("numbers", number)
                    acknowledged.add(b"%d" % number)
                if is_over.is_set():
                    return
                time.sleep(0.01)

    def await_write():
        before = len(acknowledged)
        until(lambda: len(acknowledged) > before, "a write")

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            await_write()
            yield
            await_write()
        finally:
            is_over.set()
        writer.result()
    with primary(machines) as client:
        assert acknowledged <= client.smembers("numbers")


def test_every_runbook_has_a_test():
    headings = re.findall(r"^## (.*)", (DOCS / PAGE).read_text(), re.MULTILINE)
    assert sorted(headings) == sorted([*ONLINE, STUCK, UPGRADE, RESTORE, RESHARD])


@pytest.mark.parametrize("runbook", ONLINE)
def test_maintenance_while_a_client_writes(group, runbook):
    with losing_no_write(group):
        group.follow(PAGE, runbook)
    check_all_members_have_the_keys(group)


@pytest.mark.parametrize("remedy", [2, 3], ids=["start a member", "force"])
def test_a_failover_that_does_not_finish(group, remedy):
    with primary(group) as client:
        client.set("last", 1)
        until(lambda: client.wait(2, 100) == 2, "both replicas")
    group.kill("db1", "ruvio")
    group.kill("db3", "ruvio")
    group.follow(PAGE, STUCK, 1, remedy, 4, 5)
    check_all_members_have_the_keys(group)


def test_a_restore_takes_every_member_back(group):
    group.run("ssh db1 wal-tools backup /var/lib/ruvio /var/backups/ruvio")
    group.path("db1", "/var/backups/ruvio").rename(group.path("db2", "/var/backups/ruvio"))
    with primary(group) as client:
        client.flushall()
    group.follow(PAGE, RESTORE)
    check_all_members_have_the_keys(group)


def test_changing_the_number_of_shards(group):
    group.follow(PAGE, RESHARD)
    check_all_members_have_the_keys(group)
    with primary(group) as client:
        assert len(client.execute_command("CLUSTER", "SLOTS")) == 2


def test_the_upgrade_from_format_1(machines):
    """Nothing runs the old release, so the members begin stopped, with its files and roles."""
    for host in HOSTS[:3]:
        shutil.copytree(FORMAT_1, machines.path(host, "/var/lib/ruvio"))
        settings = machines.path(host, "/etc/ruvio/ruvio.toml")
        role = '"primary"' if host == "db1" else '"replica"\nprimary = "db1:6379"'
        settings.write_text(settings.read_text().replace('"managed"', machines.localize(role)))
    machines.follow(PAGE, UPGRADE)

    way_back = machines.path("db1", "/var/backups/ruvio-format-1")
    assert (way_back / "MANIFEST").read_bytes() == (FORMAT_1 / "MANIFEST").read_bytes()
    verified = machines.run("ssh db1 wal-tools verify /var/backups/ruvio-format-1")
    for host in HOSTS[:3]:
        with redis.Redis("127.0.0.1", machines.port(host), **OPTIONS) as member:
            assert member.execute_command("RUVIO", "DIGEST").decode() in verified
    with primary(machines) as client:
        client.mset(KEYS)
    check_all_members_have_the_keys(machines)
