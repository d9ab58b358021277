const assert = require('node:assert/strict');
const { once } = require('node:events');
const { test } = require('node:test');
const Redis = require('ioredis');
const { address, until, using } = require('./support');

const connect = (t) => using(t, new Redis(address), 'quit');

test('a pipeline fills a cache, and a scan finds all of it', async (t) => {
  const client = connect(t);
  const pipeline = client.pipeline();
  for (let n = 0; n < 200; n++) pipeline.set(`page:${n}`, Buffer.from([0, n]), 'EX', 1000);
  assert.deepEqual(await pipeline.exec(), Array(200).fill([null, 'OK']));
  assert.deepEqual(await client.getBuffer('page:199'), Buffer.from([0, 199]));
  const batches = await client.scanStream({ match: 'page:*' }).toArray();
  assert.equal(new Set(batches.flat()).size, 200);
});

test('a transaction reports each outcome', async (t) => {
  const multi = connect(t).multi().hset('user', { name: 'Zoë' }).incr('user').hgetall('user');
  const [set, [error], read] = await multi.exec();
  assert.deepEqual(set, [null, 1]);
  assert.match(error.message, /^WRONGTYPE/);
  assert.deepEqual(read, [null, { name: 'Zoë' }]);
});

test('a script limits a rate, also after the server forgets it', async (t) => {
  const client = connect(t);
  client.defineCommand('allow', {
    numberOfKeys: 1,
    lua: `local used = redis.call('INCR', KEYS[1])
          if used == 1 then redis.call('EXPIRE', KEYS[1], 1000) end
          return used <= tonumber(ARGV[1]) and 1 or 0`,
  });
  assert.deepEqual([await client.allow('rate', 3), await client.allow('rate', 3)], [1, 1]);
  await client.script('FLUSH');
  assert.deepEqual([await client.allow('rate', 3), await client.allow('rate', 3)], [1, 0]);
  assert.ok((await client.ttl('rate')) > 0);
});

test('blocked readers of a list and a stream are woken', async (t) => {
  const client = connect(t);
  const popping = connect(t).brpop('inbox', 0);
  const reading = connect(t).xread('BLOCK', 0, 'STREAMS', 'events', '$');
  await until(async () => /blocked_clients:2/.test(await client.info()), 'the readers to block');
  await client.lpush('inbox', 'letter');
  const id = await client.xadd('events', '*', 'kind', 'login');
  assert.deepEqual(await popping, ['inbox', 'letter']);
  assert.deepEqual(await reading, [['events', [[id, ['kind', 'login']]]]]);
});

test('a subscriber hears again after it reconnects', async (t) => {
  const [client, subscriber] = [connect(t), connect(t)];
  assert.equal(await subscriber.subscribe('news'), 1);
  subscriber.disconnect(true);
  await once(subscriber, 'ready');
  // The reply comes after the library has subscribed again.
  await subscriber.ping();
  const hearing = once(subscriber, 'message');
  await client.publish('news', 'hello');
  assert.deepEqual(await hearing, ['news', 'hello']);
});
