"""Gives each test a new server, and ends all that the test started."""

import signal
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from client_driver import PROGRAMS, ClientDriver
from harness import Process, Server, reserve_ports, until
from local import LocalDeployment

LOGS = pytest.StashKey[Path]()

# These signals raise KeyboardInterrupt, as Ctrl-C does, so that pytest tears the fixtures down.
signal.signal(signal.SIGTERM, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.default_int_handler)


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def directory(cleanup, request):
    path = Path(cleanup.enter_context(TemporaryDirectory(prefix="ruvio-interop-")))
    request.node.stash[LOGS] = path
    return path


@pytest.fixture
def serve(cleanup, directory):
    def serve(*flags, durability="everysec", shards=1):
        server = Server(directory, ["--durability", durability, *flags], shards)
        cleanup.callback(server.close)
        server.start()
        return server

    return serve


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def spawn(cleanup, directory):
    def spawn(*command):
        process = Process(command, directory / f"{command[0]}.log")
        cleanup.callback(process.kill)
        return process

    return spawn


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Adds what the server and the programs printed to the report of a failure."""
    report = yield
    if report.failed and (directory := item.stash.get(LOGS, None)):
        for log in sorted(directory.glob("*.log")):
            report.sections.append((log.name, log.read_text(errors="replace")))
    return report


@pytest.fixture
def local(cleanup, directory):
    port, reservation = until(lambda: reserve_ports(9), "free ports")
    cleanup.push(reservation)
    local = LocalDeployment(directory / "local", port)
    cleanup.callback(local.run, "down")
    return local


@pytest.fixture(params=PROGRAMS)
def client(request, cleanup):
    driver = ClientDriver(request.param)
    cleanup.callback(driver.kill)
    return driver
