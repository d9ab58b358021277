"""Drives one of the programs in `puppets`, each of which uses one of the clients in `clients`."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

HERE = Path(__file__).parent
INSTALLED = HERE / "../../target/interop"
PYTHON = [INSTALLED / "clients/python/bin/python", HERE / "puppets/puppet.py"]
PROGRAMS = {
    "python": [*PYTHON, "blocking"],
    "asyncio": [*PYTHON, "asyncio"],
    "node": ["node", INSTALLED / "clients/node/puppet.js"],
    "rust": [INSTALLED / "rust/debug/puppet", "blocking"],
    "tokio": [INSTALLED / "rust/debug/puppet", "tokio"],
}
# redis-py has its own names for a server that it cannot reach.
OUTAGES = {
    "Unavailable",
    "OutcomeUnknown",
    "NoReplicas",
    "ConnectionError",
    "RedisClusterException",
}


class Failed(Exception):
    def __init__(self, error, text):
        super().__init__(f"{error}: {text}")
        self.kind, self.text = error, text


@contextmanager
def fails(kind, text=""):
    with pytest.raises(Failed) as caught:
        yield
    assert caught.value.kind == kind and text in caught.value.text, caught.value


class Puppet:
    """Any method is an action of the program."""

    def __init__(self, name):
        self.child = subprocess.Popen(
            PROGRAMS[name], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def start(self, *request):
        print(json.dumps(request), file=self.child.stdin, flush=True)

    def finish(self):
        answer = json.loads(self.child.stdout.readline())
        if "error" in answer:
            raise Failed(**answer)
        return answer["ok"]

    def __getattr__(self, action):
        def act(*args):
            self.start(action, *args)
            return self.finish()

        return act

    def attempt(self, *request):
        """None if no server took the request."""
        self.start(*request)
        try:
            return self.finish()
        except Failed as error:
            if error.kind not in OUTAGES and not error.text.startswith("CLUSTERDOWN"):
                raise
            return None

    def next_changes(self):
        while not (changes := self.next()["changes"]):
            pass
        return changes

    def kill(self):
        self.child.kill()
        self.child.communicate()
