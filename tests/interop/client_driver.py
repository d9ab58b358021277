"""A client driver is a program in `drivers/` that calls one of the libraries in `clients/`.

It reads one request per line of JSON, and answers in JSON. One set of tests therefore covers the
Python, Node.js and Rust clients.
"""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TARGET = HERE / "../../target"
INSTALLED = TARGET / "interop"
PYTHON = [INSTALLED / "clients/python/bin/python", HERE / "drivers/driver.py"]
PROGRAMS = {
    "python": [*PYTHON, "blocking"],
    "asyncio": [*PYTHON, "asyncio"],
    "node": ["node", INSTALLED / "clients/node/driver.js"],
    "rust": [TARGET / "debug/client-driver", "blocking"],
    "tokio": [TARGET / "debug/client-driver", "tokio"],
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


class ClientDriver:
    """A running client driver. Calling an undefined method sends the request of that name."""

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
        """Returns the answer, or None if the request failed because of an outage."""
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
