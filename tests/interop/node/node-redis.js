const assert = require('node:assert/strict');
const { test } = require('node:test');
const { createClient, WatchError } = require('redis');
const { address, until, using } = require('./support');

const connect = (t) => using(t, createClient({ socket: address })).connect();

test('a leaderboard is filled, ranked and scanned', async (t) => {
  const client = await connect(t);
  await Promise.all(
    Array.from({ length: 200 }, (_, n) => [
      client.hSet(`player:${n}`, { name: `P${n}`, level: n }),
      client.zAdd('scores', { value: `player:${n}`, score: n / 2 }),
    ]).flat(),
  );
  assert.deepEqual(await client.zRangeWithScores('scores', 0, 1, { REV: true }), [
    { value: 'player:199', score: 99.5 },
    { value: 'player:198', score: 99 },
  ]);
  assert.deepEqual({ ...(await client.hGetAll('player:7')) }, { name: 'P7', level: '7' });
  const found = [];
  for await (const keys of client.scanIterator({ MATCH: 'player:*' })) found.push(...keys);
  assert.equal(new Set(found).size, 200);
});

test('a transaction loses to a rival, and then wins', async (t) => {
  const [client, rival] = [await connect(t), await connect(t)];
  await client.watch('stock');
  await rival.set('stock', 5);
  await assert.rejects(client.multi().decr('stock').exec(), WatchError);
  assert.deepEqual(await client.multi().decr('stock').get('stock').exec(), [4, '4']);
});

test('a document and a Bloom filter are updated', async (t) => {
  const { json, bf } = await connect(t);
  await json.set('user', '$', { name: 'Zoë', tags: ['a'] });
  assert.deepEqual(await json.arrAppend('user', '$.tags', 'b'), [2]);
  assert.deepEqual(await json.get('user'), { name: 'Zoë', tags: ['a', 'b'] });
  await bf.reserve('seen', 0.0001, 1000);
  assert.deepEqual(await bf.mAdd('seen', ['a', 'b', 'a']), [true, true, false]);
  assert.deepEqual(await bf.mExists('seen', ['b', 'c']), [true, false]);
  assert.equal((await bf.info('seen'))['Number of items inserted'], 2);
});

test('a blocked consumer gets an entry and acknowledges it', async (t) => {
  const [client, reader] = [await connect(t), await connect(t)];
  await client.xGroupCreate('orders', 'billing', '$', { MKSTREAM: true });
  const reading = reader.xReadGroup('billing', 'one', { key: 'orders', id: '>' }, { BLOCK: 0 });
  await until(async () => /blocked_clients:1/.test(await client.info()), 'the reader to block');
  const id = await client.xAdd('orders', '*', { item: 'tea' });
  const [{ name, messages }] = await reading;
  assert.deepEqual([name, messages[0].id, messages[0].message.item], ['orders', id, 'tea']);
  assert.equal((await client.xPending('orders', 'billing')).pending, 1);
  assert.equal(await client.xAck('orders', 'billing', id), 1);
});

test('a subscriber hears channels and patterns', async (t) => {
  const [client, subscriber] = [await connect(t), await connect(t)];
  const heard = [];
  const listen = (message, channel) => heard.push(`${channel} ${message}`);
  await subscriber.subscribe('news', listen);
  await subscriber.pSubscribe('user:*', listen);
  for (const channel of ['other', 'news', 'user:7']) await client.publish(channel, 'hello');
  await until(() => heard.length >= 2, 'the messages');
  assert.deepEqual(heard, ['news hello', 'user:7 hello']);
});
