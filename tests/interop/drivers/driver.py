"""This client driver runs each line of JSON as a call of the Python client.

Its argument, `blocking` or `asyncio`, chooses the client.
"""

import asyncio
import inspect
import json
import sys
from contextlib import AsyncExitStack
from dataclasses import asdict

import ruvio
import ruvio.aio
from redis.exceptions import CrossSlotTransactionError

IS_ASYNC = sys.argv[1] == "asyncio"


async def settled(value):
    return await value if inspect.isawaitable(value) else value


def producer(result):
    def produce():
        if result is None:
            raise ZeroDivisionError
        return result.encode()

    async def produce_later():
        return produce()

    return produce_later if IS_ASYNC else produce


class Driver:
    async def connect(self, url):
        self.client = await settled((ruvio.aio if IS_ASYNC else ruvio).connect(url))

    def slot(self, key):
        return ruvio.hash_slot(bytes.fromhex(key))

    def call(self, *words):
        # redis-py takes a subcommand as part of the name.
        if words[0] == "SCRIPT":
            return self.client.redis.script_load(words[2])
        return self.client.redis.execute_command(*words)

    def pipeline(self, *commands, transaction=False):
        pipeline = self.client.redis.pipeline(transaction=transaction)
        for words in commands:
            pipeline.execute_command(*words)
        return pipeline.execute()

    def transaction(self, *commands):
        return self.pipeline(*commands, transaction=True)

    async def scan(self):
        keys = self.client.redis.scan_iter(count=7)
        return [key async for key in keys] if IS_ASYNC else list(keys)

    async def tour(self):
        results = []

        async def note(method, *args, show=lambda result: result):
            result = await settled(getattr(self.client, method)(*args))
            results.append(show(result))
            return result

        def granted(token):
            return token is not None

        def left(allowance):
            return allowance.remaining if allowance else -(allowance.retry_after_ms > 0)

        def state(reply):
            return [reply.state, getattr(reply, "result", None) or getattr(reply, "value", None)]

        token = await note("lease", "lease", 60_000, show=granted)
        await note("lease", "lease", 60_000)
        await note("renew", "lease", token, 60_000)
        await note("release", "lease", token)
        await note("release", "lease", token)
        for _ in range(2):
            await note("semaphore", "semaphore", 1, 60_000, show=granted)
            await note("once", "once", 60_000)
            await note("limit_fixed", "fixed", 1, 60_000, show=left)
            await note("limit_sliding", "sliding", 2, 60_000, show=left)
            await note("limit_tokens", "tokens", 5, 600_000, 3, show=left)
        await note("idem_begin", "idem", "print", "me", 60_000, show=state)
        await note("idem_abort", "idem", "print", "you")
        await note("idem_complete", "idem", "print", "me", "done")
        await note("idem_begin", "idem", "print", "you", 60_000, show=state)
        await note("set_if_greater", "{n}a", 5)
        await note("set_if_less", "{n}a", 7)
        await note("set_if_equal", "{n}a", 6, 5, 60_000)
        await note("incr_up_to", "{n}a", 4, 10)
        await note("incr_up_to", "{n}a", 1, 10)
        await note("take", "{n}a", 3)
        await note("transfer", "{n}a", "{n}b", 2)
        await note("transfer", "{n}a", "{n}b", 2, 3)
        await note("delete_if_equal", "{n}b", 2)
        await note("set_versioned", "versioned", "a")
        await note("set_versioned", "versioned", "b", 1)
        fill = await note("fill_get", "fill", 60_000, show=state)
        await note("fill_get", "fill", 60_000, show=state)
        await note("fill_set", "fill", "value", 60_000, fill.token, 1000)
        await note("fill_get", "fill", 60_000, show=state)
        await note("rpush_capped", "capped", 2, "a", "b", "c")
        await note("lpush_capped", "capped", 3, "d")
        await note("zpop_by_score", "{z}due", 3, 2, 1.5)
        await note("zmove_due", "{z}due", "{z}ready", float("inf"), 5)
        await note("xadd_delayed", "later", 60_000, {"a": "b"}, show=lambda id: "-" in id)
        return results

    def set_versioned(self, *args):
        return self.client.set_versioned(*args)

    async def hold(self, key, ttl_ms):
        self.block = AsyncExitStack()
        enter = self.block.enter_async_context if IS_ASYNC else self.block.enter_context
        self.lease = await settled(enter(self.client.hold(key, ttl_ms, wait_ms=50)))
        return self.lease.token

    def is_lost(self):
        return self.lease.lost.is_set()

    def release(self):
        return self.block.aclose()

    def idempotent(self, key, fingerprint, result):
        return self.client.idempotent(key, fingerprint, 60_000, producer(result))

    def cached(self, key, value):
        return self.client.cached(key, 60_000, producer(value))

    async def changes(self, start):
        if old := getattr(self, "stream", None):
            await settled(old.aclose() if IS_ASYNC else old.close())
        self.stream = await settled(self.client.changes(start, values=True))
        return self.stream.position

    async def next(self):
        event = await anext(self.stream) if IS_ASYNC else next(self.stream)
        changes = [[each.type, each.key, each.value] for each in getattr(event, "changes", [])]
        return asdict(event) | {"kind": type(event).__name__.lower(), "changes": changes}


def failure(error):
    if isinstance(error, CrossSlotTransactionError):
        return {"error": "CrossSlot", "text": str(error)}
    if hasattr(ruvio, type(error).__name__) or not getattr(error, "status_code", None):
        name = {ValueError: "Invalid", ZeroDivisionError: "Work"}.get(type(error))
        return {"error": name or type(error).__name__, "text": str(error)}
    return {"error": "Server", "text": ruvio.server_text(error)}


async def main():
    driver = Driver()
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, *args = json.loads(line)
        try:
            answer = {"ok": await settled(getattr(driver, name)(*args))}
        except Exception as error:  # noqa: BLE001
            answer = failure(error)
        print(json.dumps(answer, default=bytes.decode), flush=True)


asyncio.run(main())
