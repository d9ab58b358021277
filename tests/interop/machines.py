"""This module runs the manual's commands for the machines `db1` to `db4` on this one machine.

Each machine is a directory and some ports. `ssh` and `systemctl` are never started: a command for a
machine runs here with its paths and addresses replaced, and a unit is a child of the test.
"""

import os
import re
import shlex
import subprocess
import textwrap
import time
from pathlib import Path

from harness import TIMEOUT_SECONDS, Process, reserve_ports, until

DOCS = Path(__file__).parent / "../../docs"
DEPLOY = Path(__file__).parent / "../../deploy"
HOSTS = ["db1", "db2", "db3", "db4"]
PASSWORD = "a-long-random-password"
# A server with two shards also takes the two ports after its own.
PORT_OFFSETS = {6379: 0, 9121: 3, 26379: 4, 9122: 5}
SHORT_TIMINGS = "ping_interval_ms = 50\ndown_after_ms = 1500\n"
UNITS = {
    "ruvio": "--config /etc/ruvio/ruvio.toml --wal-segment-bytes 1MiB",
    "ruvio-coordinator": "coordinator --config /etc/ruvio/coordinator.toml",
}


def read_steps(page, heading):
    """Returns the text of each numbered step below a heading of the manual, by its number."""
    section = (DOCS / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    parts = re.split(r"^(\d+)\. ", section, flags=re.MULTILINE)
    return dict(zip(map(int, parts[1::2]), parts[2::2]))


def code_blocks(step, language):
    return map(textwrap.dedent, re.findall(rf"```{language}\n(.*?) *```", step, re.DOTALL))


def is_shown(expected, output):
    """redis-cli quotes a string only on a terminal, and `...` stands for any text."""
    pattern = ".*".join(map(re.escape, expected.strip().strip('"').split("...")))
    return re.fullmatch(pattern, output.strip(), re.DOTALL)


class Machines:
    """Machines with the settings files from the manual's set-up, on which nothing runs yet."""

    def __init__(self, directory, cleanup):
        self.directory = directory
        self.cleanup = cleanup
        self.units = {}
        self.variables = {}
        self.first_ports = {}
        for host in HOSTS:
            self.first_ports[host], reservation = until(lambda: reserve_ports(6), "free ports")
            cleanup.push(reservation)
        steps = read_steps("COORDINATOR.md", "Setting it up")
        (server,), (coordinator,) = code_blocks(steps[1], "toml"), code_blocks(steps[2], "toml")
        for number, host in enumerate(HOSTS, 1):
            for path in ["/etc/ruvio", "/var/lib", "/var/backups"]:
                self.path(host, path).mkdir(parents=True)
            self.write(host, "/etc/ruvio/ruvio.toml", server.replace('"db1"', '"127.0.0.1"'))
            settings = SHORT_TIMINGS + coordinator.replace("id = 1", f"id = {number}")
            self.write(host, "/etc/ruvio/coordinator.toml", settings)

    def port(self, host, port=6379):
        return self.first_ports[host] + PORT_OFFSETS[int(port)]

    def path(self, host, path):
        return self.directory / host / path.lstrip("/")

    def write(self, host, path, text):
        self.path(host, path).write_text(self.localize(text.replace("0.0.0.0", host), host))

    def localize(self, text, host=None):
        """Replaces the manual's addresses, and its paths on `host`, with those of the test."""
        text = re.sub(r"(db\d):(\d+)", lambda it: f"127.0.0.1:{self.port(*it.groups())}", text)
        text = re.sub(r"-h (db\d) -p (\d+)", lambda it: f"-p {self.port(*it.groups())}", text)
        assert not re.search(r"\bdb\d", text), f"a machine is named without its port in: {text}"
        return re.sub(r"/(etc|var)/", lambda it: f"{self.directory}/{host}{it[0]}", text)

    def follow(self, page, heading, *numbers, edit=str):
        """Runs these steps of a procedure, or else all, and compares what the commands print.
        `edit` puts the test's own values in place of the manual's examples."""
        steps = read_steps(page, heading)
        chosen = "".join(steps[number] for number in numbers or steps)
        transcript = edit("".join(code_blocks(chosen, "console")))
        commands = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", transcript, re.MULTILINE)
        assert commands, f"{heading} has no commands"
        for command, expected in commands:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not is_shown(self.localize(expected), output := self.run(command)):
                may_repeat = " info " in command and time.monotonic() < deadline
                assert may_repeat, f"$ {command}\n{output}\ninstead of\n{self.localize(expected)}"
                time.sleep(0.05)

    def run(self, command):
        """Runs one command of the manual, and returns what it prints."""
        host = None
        if command.startswith("ssh "):
            _, host, *words = shlex.split(command)
            if words[:3] == ["systemctl", "enable", "--now"]:
                words = ["systemctl", "start", *(it for it in words[3:] if "timer" not in it)]
            # All machines have the test's one user.
            if words[0] == "chown":
                return ""
            if words[0] == "systemctl":
                for unit in words[2:]:
                    getattr(self, words[1])(host, unit)
                return ""
            command = " ".join(words).removeprefix("runuser -u ruvio -- ")
        done = subprocess.run(
            ["bash", "-c", f"exec 2>&1; {self.localize(command, host)}"],
            cwd=self.directory,
            env=self.environment(host),
            capture_output=True,
            text=True,
            check=False,
        )
        assert host is None or done.returncode == 0, f"$ {command}\n{done.stdout}"
        return done.stdout

    def environment(self, host):
        """The caller's own settings and credentials must reach no command."""
        env = {name: os.environ[name] for name in ["HOME", "PATH"]} | self.variables
        env["PATH"] = f"{Path(os.environ['RUVIO']).parent}:{DEPLOY}:{env['PATH']}"
        env["BACKUP_SETTINGS"] = str(self.path(host or HOSTS[0], "/etc/ruvio/backup.env"))
        return env | {"REDISCLI_AUTH": PASSWORD}

    def start(self, host, unit):
        """Returns once the unit serves, as systemd does for a service of the type `notify`."""
        if (host, unit) in self.units:
            return
        log = self.directory / f"{host}-{unit}.log"
        log.touch()
        if unit == "ruvio-backup":
            variables = [f"{name}={value}" for name, value in self.environment(host).items()]
            command, sign = ["env", "-i", *variables, unit, "follow"], "restorable from"
        else:
            command = [os.environ["RUVIO"], *self.localize(UNITS[unit], host).split()]
            sign = "serving on"
        earlier_starts = log.read_text().count(sign)
        process = Process(command, log)
        self.cleanup.callback(process.kill)
        self.units[host, unit] = process

        def serves():
            assert process.running(), f"{unit} on {host} has ended"
            return log.read_text().count(sign) > earlier_starts

        until(serves, f"{unit} on {host}")

    def stop(self, host, unit):
        if process := self.units.pop((host, unit), None):
            process.child.terminate()
            assert process.succeeds()

    def restart(self, host, unit):
        self.stop(host, unit)
        self.start(host, unit)

    def kill(self, host, unit):
        self.units.pop((host, unit)).kill()
