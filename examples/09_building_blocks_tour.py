#!/usr/bin/env python3
"""Walks through Ruvio's building blocks on a running server, and checks each reply.

It uses keys of its own, under `tour:`, and deletes them. A password is read from RUVIO_REQUIREPASS.
"""

import argparse
import os
import secrets
import socket
import sys
from typing import Any

ANYTHING = object()


class ServerError(Exception):
    pass


class Connection:
    """A minimal RESP2 client, so that the tour needs no library."""

    def __init__(self, host: str, port: int) -> None:
        self.stream = socket.create_connection((host, port), timeout=30).makefile("rwb")
        if password := os.environ.get("RUVIO_REQUIREPASS"):
            self.call("AUTH", password)

    def call(self, *words: str) -> Any:
        self.stream.write(b"*%d\r\n" % len(words))
        for word in map(str.encode, words):
            self.stream.write(b"$%d\r\n%s\r\n" % (len(word), word))
        self.stream.flush()
        return self.read()

    def read(self) -> Any:
        line = self.stream.readline().decode().rstrip("\r\n")
        match line[:1], line[1:]:
            case "+", text:
                return text
            case "-", text:
                raise ServerError(text)
            case ":", number:
                return int(number)
            case "$" | "*", "-1":
                return None
            case "$", length:
                return self.stream.read(int(length) + 2)[:-2].decode()
            case "*", length:
                return [self.read() for _ in range(int(length))]
        raise ConnectionError("the server has closed the connection")


class Tour:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.prefix = f"tour:{secrets.token_hex(3)}:"
        self.keys: dict[str, None] = {}

    def step(self, command: str, expected: object = ANYTHING, note: str = "") -> Any:
        """Runs a command in which `@name` is one of the tour's keys."""
        words = command.replace("@", self.prefix).split()
        self.keys.update((word, None) for word in words if word.startswith(self.prefix))
        try:
            reply = self.connection.call(*words)
        except ServerError as error:
            if expected != str(error):
                raise
            reply = str(error)
        shown = f"{command.replace('@', '')} -> {'nil' if reply is None else reply}"
        print(f"  {shown:<66} {note}".rstrip())
        if expected is not ANYTHING and reply != expected:
            raise ServerError(f"expected {expected!r}")
        return reply


def leases(tour: Tour) -> None:
    print("\nA lease is a lock that ends by itself")
    token = tour.step("LEASE @report 60000", note="pass this token to what it guards")
    tour.step("LEASE @report 60000", None, "held")
    tour.step(f"RENEW @report {token} 90000", 1)
    tour.step(f"RELEASE @report {token}", 1)
    tour.step("LEASE @report 60000", note="each token is larger")
    tour.step(f"RENEW @report {token} 90000", 0, "the old holder is out")

    print("\nA semaphore has several places, and ONCE has one that is never given back")
    token = tour.step("SEMAPHORE @printers 2 60000")
    tour.step("SEMAPHORE @printers 2 60000")
    tour.step("SEMAPHORE @printers 2 60000", None, "full")
    tour.step(f"RELEASE @printers {token}", 1)
    tour.step("ONCE @welcome 60000", 1, "send the mail")
    tour.step("ONCE @welcome 60000", 0)


def limiters(tour: Tour) -> None:
    print("\nA limiter replies with what is left")
    tour.step("LIMIT @logins 1 60000", 0)
    tour.step("LIMIT @logins 1 60000 WITHRETRY", note="refused, and the time to wait")
    tour.step("LIMIT @searches 100 60000 SLIDING", 99)
    tour.step("LIMIT @uploads 10 600000 TOKENS COST 7", 3)
    tour.step("LIMIT @uploads 10 600000 TOKENS COST 7", None)


def idempotency(tour: Tour) -> None:
    print("\nIDEM lets a repeated request take effect once")
    tour.step("IDEM @order BEGIN body-1 worker-a 60000", ["acquired"])
    tour.step("IDEM @order BEGIN body-1 worker-b 60000", ["pending"])
    tour.step("IDEM @order COMPLETE body-1 worker-a paid", 1)
    tour.step("IDEM @order BEGIN body-1 worker-b 60000", ["completed", "paid"])
    tour.step("IDEM @order BEGIN body-2 worker-b 60000", ["conflict"], "another request")
    tour.step("IDEM @refund BEGIN body-3 worker-a 60000", ["acquired"])
    tour.step("IDEM @refund ABORT body-3 worker-a", 1, "another may try")


def conditions(tour: Tour) -> None:
    print("\nConditional writes need no WATCH")
    tour.step("SET @record 120 IFGT", "OK")
    tour.step("SET @record 90 IFGT", None)
    tour.step("SET @record 0 IFEQ 120", "OK")
    tour.step("DELEX @record IFEQ 0", 1)
    tour.step("SETV @page draft", 1)
    tour.step("SETV @page final 1", 2)
    tour.step("SETV @page late 1", "ERR version mismatch")
    tour.step("INCRBY @{shop}stock 10 MAX 12", 10)
    tour.step("INCRBY @{shop}stock 10 MAX 12", None)
    tour.step("TAKE @{shop}stock 3", 7)
    tour.step("TRANSFER @{shop}stock @{shop}cart 5", [2, 5])
    tour.step("TRANSFER @{shop}stock @{shop}cart 5", None, "too little")


def cache_fill(tour: Tour) -> None:
    print("\nOne caller fills a cold key")
    _, token = tour.step("FILLGET @price 60000")
    tour.step("FILLGET @price 60000 WAIT 10", ["BUSY", None], "the others wait")
    tour.step(f"FILLSET @price 42 60000 {token} SWR 60000", 1)
    tour.step("FILLGET @price 60000", ["HIT", "42"])


def queues(tour: Tour) -> None:
    print("\nQueues can be capped, scheduled and delayed")
    tour.step("LPUSHCAP @recent 2 a b c", 2)
    tour.step("RPUSHCAP @recent 2 d", 2)
    tour.step("ZADD @{jobs}later 10 mail 20 backup 99 audit", 3)
    tour.step("ZPOPBYSCORE @{jobs}later 50", ["mail"])
    tour.step("ZMOVEDUE @{jobs}later @{jobs}ready 50 COUNT 9", 1)
    tour.step("XGROUP CREATE @events workers $ MKSTREAM", "OK")
    tour.step("XADD @events DELAY 300 1-0 do later", "1-0")
    tour.step("XADD @events 2-0 do now", "2-0")
    read = "XREADGROUP GROUP workers ann COUNT 1 BLOCK 9000 STREAMS @events >"
    tour.step(read)
    tour.step(read, note="it waited for the delay")


def show_changes(feed: Connection, last_key: str) -> None:
    """Prints the tour's writes, up to the deletion of `last_key`."""
    while True:
        match feed.read():
            case ["change", cursor, _, kind, key, _] if key is not None:
                print(f"  {cursor} {kind} {key}")
                if (kind, key) == ("del", last_key):
                    return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=6379)
    options = parser.parse_args()
    tour = Tour(Connection(options.host, options.port))
    feed, refusal = Connection(options.host, options.port), None
    try:
        feed.call("CHANGES", "SUBSCRIBE", "MATCH", f"{tour.prefix}*")
    except ServerError as error:
        refusal = error
    try:
        for part in leases, limiters, idempotency, conditions, cache_fill, queues:
            part(tour)
    finally:
        for key in tour.keys:
            tour.connection.call("DEL", key)

    print("\nThe change stream")
    if refusal:
        print(f"  is not there: {refusal}")
    else:
        show_changes(feed, list(tour.keys)[-1])


if __name__ == "__main__":
    try:
        main()
    except (OSError, ServerError) as error:
        sys.exit(f"The tour has failed: {error}")
