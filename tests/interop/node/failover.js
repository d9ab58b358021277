// Writes through ioredis's Sentinel client until test_failover.py has killed the primary.
const assert = require('node:assert/strict');
const Redis = require('ioredis');
const { address } = require('./support');

async function main() {
  const client = new Redis({ sentinels: [address], name: 'main', maxRetriesPerRequest: null });
  client.on('error', (error) => console.log(error.message));
  await client.set('before', 1);
  const closing = new Promise((resolve) => client.once('close', resolve));
  await Promise.race([client.set('ready', 1), closing]);
  await closing;
  assert.equal(await client.set('after', 1), 'OK');
  assert.equal(await client.get('before'), '1');
  client.disconnect();
}

main();
