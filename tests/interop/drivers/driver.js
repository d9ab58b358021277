// This client driver runs each line of JSON as a call of the Node.js client.
const { createInterface } = require("node:readline");
const ruvio = require("ruvio-client");

let client, lease, finish, holding, stream, events;

class Work extends Error {}

const producer = (result) => () => {
  if (result === null) throw new Work();
  return result;
};

async function run(pipeline, commands) {
  for (const words of commands) pipeline.call(...words);
  return (await pipeline.exec()).map(([error, reply]) => {
    if (error) throw error;
    return reply;
  });
}

async function tour() {
  const results = [];
  const note = async (promise, show = (result) => result) => {
    results.push(show(await promise));
    return promise;
  };
  const granted = (token) => token !== null;
  const left = (limit) => (limit.allowed ? limit.remaining : -(limit.retryAfterMs > 0));
  const state = (reply) => [reply.state, reply.result ?? reply.value ?? null];

  const token = await note(client.lease("lease", 60_000), granted);
  await note(client.lease("lease", 60_000));
  await note(client.renew("lease", token, 60_000));
  await note(client.release("lease", token));
  await note(client.release("lease", token));
  for (let round = 0; round < 2; round++) {
    await note(client.semaphore("semaphore", 1, 60_000), granted);
    await note(client.once("once", 60_000));
    await note(client.limitFixed("fixed", 1, 60_000), left);
    await note(client.limitSliding("sliding", 2, 60_000), left);
    await note(client.limitTokens("tokens", 5, 600_000, 3), left);
  }
  await note(client.idemBegin("idem", "print", "me", 60_000), state);
  await note(client.idemAbort("idem", "print", "you"));
  await note(client.idemComplete("idem", "print", "me", "done"));
  await note(client.idemBegin("idem", "print", "you", 60_000), state);
  await note(client.setIfGreater("{n}a", 5));
  await note(client.setIfLess("{n}a", 7));
  await note(client.setIfEqual("{n}a", 6, 5, 60_000));
  await note(client.incrUpTo("{n}a", 4, 10));
  await note(client.incrUpTo("{n}a", 1, 10));
  await note(client.take("{n}a", 3));
  await note(client.transfer("{n}a", "{n}b", 2));
  await note(client.transfer("{n}a", "{n}b", 2, 3));
  await note(client.deleteIfEqual("{n}b", 2));
  await note(client.setVersioned("versioned", "a"));
  await note(client.setVersioned("versioned", "b", 1));
  const fill = await note(client.fillGet("fill", 60_000), state);
  await note(client.fillGet("fill", 60_000), state);
  await note(client.fillSet("fill", "value", 60_000, fill.token, 1000));
  await note(client.fillGet("fill", 60_000), state);
  await note(client.rpushCapped("capped", 2, "a", "b", "c"));
  await note(client.lpushCapped("capped", 3, "d"));
  await note(client.zpopByScore("{z}due", 3, 2, 1.5));
  await note(client.zmoveDue("{z}due", "{z}ready", Infinity, 5));
  await note(client.xaddDelayed("later", 60_000, { a: "b" }), (id) => id.includes("-"));
  return results;
}

const actions = {
  connect: async (url) => void (client = await ruvio.connect(url)),
  slot: (key) => ruvio.hashSlot(Buffer.from(key, "hex")),
  call: (...words) => client.redis.call(...words),
  pipeline: (...commands) => run(client.redis.pipeline(), commands),
  transaction: (...commands) => run(client.redis.multi(), commands),
  scan: async () => (await client.redis.scanStream({ count: 7 }).toArray()).flat(),
  tour,
  set_versioned: (...args) => client.setVersioned(...args),
  hold: (key, ttlMs) =>
    new Promise((resolve, reject) => {
      holding = client.hold(key, { ttlMs, waitMs: 50 }, (held) => {
        resolve((lease = held).token);
        return new Promise((done) => (finish = done));
      });
      holding.catch(reject);
    }),
  is_lost: () => lease.signal.aborted,
  release() {
    finish();
    return holding;
  },
  idempotent: (key, print, result) => client.idempotent(key, print, 60_000, producer(result)),
  cached: (key, value) => client.cached(key, { ttlMs: 60_000 }, producer(value)),
  async changes(start) {
    stream?.close();
    stream = await client.changes({ start, values: true });
    events = stream[Symbol.asyncIterator]();
    return stream.position;
  },
  async next() {
    const { value: event } = await events.next();
    const changes = (event.changes ?? []).map(({ type, key, value }) => [type, key, value]);
    return { ...event, changes };
  },
};

function asText(name, value) {
  return Buffer.isBuffer(this[name]) ? this[name].toString() : (value ?? null);
}

async function main() {
  for await (const line of createInterface(process.stdin)) {
    const [name, ...args] = JSON.parse(line);
    let answer;
    try {
      answer = { ok: await actions[name](...args) };
    } catch (error) {
      const kind = error.constructor.name;
      const common = { TypeError: "Invalid", ServerError: "Server" };
      answer = { error: common[kind] ?? kind, text: error.message };
    }
    console.log(JSON.stringify(answer, asText));
  }
}

main();
