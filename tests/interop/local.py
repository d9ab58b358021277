"""This module controls the servers and coordinators that `deploy/local.sh` starts."""

import os
import signal
import subprocess
import time
from pathlib import Path

import redis


class LocalDeployment:
    def __init__(self, directory, port):
        self.directory = directory
        self.port = port
        self.coordinators = []

    def run(self, *words):
        first = self.port + (6 if "--cluster" in words else 3)
        if "up" in words:
            self.coordinators = [("127.0.0.1", first + offset) for offset in range(3)]
        env = {name: value for name, value in os.environ.items() if not name.startswith("RUVIO_")}
        env |= {"LOCAL_DIR": str(self.directory), "LOCAL_PORT": str(self.port)}
        command = [Path(__file__).parent / "../../deploy/local.sh", *words]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    def kill_primary(self, group="main"):
        _, port = redis.Sentinel(self.coordinators).discover_master(group)
        self.send_signal(f"server-{port - self.port + 1}", signal.SIGKILL)
        return time.monotonic()

    def send_signal(self, name, number):
        os.kill(int((self.directory / name / "pid").read_text()), number)
