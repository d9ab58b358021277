"""This module starts and ends the processes of one test: a server, and programs that use it."""

import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

TIMEOUT_SECONDS = 30


def until(condition, what):
    """Waits for `condition` to return something true, and returns that."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


class Process:
    """A program in a process group of its own, so that its children end with it."""

    def __init__(self, command, log):
        # The caller's settings must not reach the server, or send a worker to another one.
        settings = ("RUVIO_", "CELERY_", "RQ_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
        with log.open("ab") as output:
            self.child = subprocess.Popen(
                [str(word) for word in command],
                cwd=log.parent,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def running(self):
        return self.child.poll() is None

    def succeeds(self, extra_seconds=0):
        return self.child.wait(2 * TIMEOUT_SECONDS + extra_seconds) == 0

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()


def reserve_ports(count):
    """Binds consecutive ports without listening, so that they stay the test's own while its server
    is down. Returns the first port and the sockets, or None if a port is taken."""
    with ExitStack() as sockets, suppress(OSError, OverflowError):
        first = 0
        for offset in range(count):
            reservation = sockets.enter_context(socket.socket())
            reservation.bind(("127.0.0.1", first + offset))
            # Sharing is allowed only after the bind, which therefore fails on another test's port.
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            first = first or reservation.getsockname()[1]
        return first, sockets.pop_all()
    return None


class Server:
    """A Ruvio process that keeps its ports and its data directory across restarts."""

    def __init__(self, directory, flags, shards):
        self.port, self.reservation = until(lambda: reserve_ports(shards + 1), "free ports")
        self.shard_ports = [self.port + shard + (shards > 1) for shard in range(shards)]
        self.url = f"redis://127.0.0.1:{self.port}"
        self.log = directory / "server.log"
        self.command = [os.environ["RUVIO"], "--address", f"127.0.0.1:{self.port}"]
        self.command += ["--data-dir", directory / "data", "--shards", shards, *flags]
        self.process = None

    def start(self):
        self.process = Process(self.command, self.log)
        until(self.answers, "the server to start")

    def answers(self):
        assert self.process.running(), "the server has ended"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 5) as link:
            if any(str(word).startswith("--tls-cert") for word in self.command):
                return "serving on" in self.log.read_text()
            link.sendall(b"PING\r\n")
            return link.recv(64) == b"+PONG\r\n"
        return False

    def crash_and_restart(self):
        assert self.process.running(), "the server has ended"
        self.process.kill()
        self.start()

    def close(self):
        if self.process:
            self.process.kill()
        self.reservation.close()
