"""The runbooks for backups print what the manual shows, and bring the data back."""

import re
import shutil
import time
import urllib.request
from contextlib import suppress

import pytest
import redis

from harness import Process, reserve_ports, until
from machines import HOSTS, PASSWORD, Machines, code_blocks, read_steps

PAGE = "BACKUP.md"
KEYS = {f"key:{number}".encode(): b"%d" % number for number in range(100)}


def start_store(directory, cleanup, settings):
    """Starts MinIO with the manual's bucket and credentials, and returns its address."""
    port, reservation = until(lambda: reserve_ports(1), "a free port")
    cleanup.push(reservation)
    (directory / "store/vault").mkdir(parents=True)
    user, password = re.findall(r"AWS_\w*ACCESS_KEY\w*=(.*)", settings)
    variables = [f"MINIO_ROOT_USER={user}", f"MINIO_ROOT_PASSWORD={password}"]
    variables += ["MINIO_BROWSER=off", "MINIO_UPDATE=off", f"HOME={directory}"]
    server = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", "store"]
    cleanup.callback(Process(["env", *variables, *server], directory / "minio.log").kill)
    address = f"http://127.0.0.1:{port}"
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_ready():
        with suppress(OSError), without_proxy.open(f"{address}/minio/health/cluster"):
            return True
        return False

    until(is_ready, "MinIO to start")
    return address


def connect(machines, host):
    return redis.Redis("127.0.0.1", machines.port(host), password=PASSWORD)


def await_backup(machines, host):
    with connect(machines, host) as client:
        until(lambda: client.info("changes")["cdc_max_lag_records"] == 0, "the backup")


@pytest.fixture(params=[1, 2], ids=["one shard", "two shards"])
def machines(request, directory, cleanup):
    """`db1` runs a server that is being backed up. `db2` has its files, and runs nothing."""
    machines = Machines(directory, cleanup)
    for host in HOSTS:
        path = machines.path(host, "/etc/ruvio/ruvio.toml")
        alone = path.read_text().replace('[replication]\nrole = "managed"\n', "")
        path.write_text(alone.replace("shards = 1", f"shards = {request.param}"))
    (settings,) = code_blocks(read_steps(PAGE, "Set up backups")[2], "env")
    machines.variables["AWS_ENDPOINT_URL"] = start_store(directory, cleanup, settings)
    machines.write("db1", "/etc/ruvio/backup.env", settings)
    machines.start("db1", "ruvio")
    machines.follow(PAGE, "Set up backups")
    with connect(machines, "db1") as client:
        for key, value in KEYS.items():
            client.set(key, value)
    await_backup(machines, "db1")
    machines.write("db2", "/etc/ruvio/backup.env", settings)
    shutil.copy(machines.path("db1", "/etc/ruvio/backup.key"), machines.path("db2", "/etc/ruvio"))
    return machines


def check_has_the_keys(machines, host):
    with connect(machines, host) as client:
        assert {key: client.get(key) for key in client.scan_iter()} == KEYS


def test_a_lost_machine(machines):
    machines.kill("db1", "ruvio-backup")
    machines.kill("db1", "ruvio")
    shutil.rmtree(machines.path("db1", "/"))
    machines.follow(PAGE, "Recover from a lost machine")
    check_has_the_keys(machines, "db2")
    machines.run("ssh db2 ruvio-backup drill")


def test_point_in_time_recovery(machines):
    then = str(int(time.time() * 1000))
    with connect(machines, "db1") as client:
        client.flushall()
        client.set("later", 1)
    await_backup(machines, "db1")
    machines.follow(
        PAGE, "Point-in-time recovery", edit=lambda it: it.replace("2026-03-01T14:30", then)
    )
    check_has_the_keys(machines, "db1")
    machines.stop("db1", "ruvio-backup")
    machines.run("ssh db2 ruvio-backup restore /var/lib/ruvio")
    machines.start("db2", "ruvio")
    check_has_the_keys(machines, "db2")


def test_seeding_a_replica(machines):
    (role,) = code_blocks(read_steps(PAGE, "Seed a replica")[1], "toml")
    with machines.path("db2", "/etc/ruvio/ruvio.toml").open("a") as settings:
        settings.write(machines.localize(role))
    machines.follow(PAGE, "Seed a replica")
    check_has_the_keys(machines, "db2")
    with connect(machines, "db1") as client:
        assert client.set("later", 1)
        assert client.wait(1, 30_000) == 1
    assert "full resync" not in (machines.directory / "db1-ruvio.log").read_text()
