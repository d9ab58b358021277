// Pushes numbers through ioredis's cluster client while test_migrations.py moves slots.
const assert = require('node:assert/strict');
const { test } = require('node:test');
const { Cluster } = require('ioredis');
const { address, using } = require('./support');

const LISTS = Array.from({ length: 40 }, (_, n) => `list:${n}`);
const IN_FLIGHT = 9;

test('writes that are in flight together keep their order', async (t) => {
  const client = using(t, new Cluster([address]), 'quit');
  const lua = "return redis.call('RPUSH', KEYS[1], ARGV[1])";
  client.defineCommand('push', { numberOfKeys: 1, lua });
  const ways = [
    (key, n) => client.rpush(key, n),
    (key, n) => client.push(key, n),
    async (key, n) => (await client.multi().rpush(key, n).exec())[0][1],
  ];
  for (let round = 0; !(await client.exists('stop')); round++) {
    const push = ways[round % ways.length];
    const numbers = Array.from({ length: IN_FLIGHT }, (_, n) => round * IN_FLIGHT + n + 1);
    const pushAll = (key) => Promise.all(numbers.map((n) => push(key, n)));
    assert.deepEqual(await Promise.all(LISTS.map(pushAll)), LISTS.map(() => numbers));
  }
  const sizes = await Promise.all(client.nodes('master').map((node) => node.dbsize()));
  assert.equal(sizes.length, 2);
  assert.equal(sizes[0] + sizes[1], LISTS.length + 1);
});
