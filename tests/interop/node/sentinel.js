// Writes through node-redis's Sentinel client, as test_sentinel.py describes.
const { setTimeout: sleep } = require('node:timers/promises');
const { createSentinel } = require('redis');

async function main() {
  const sentinelRootNodes = process.argv.slice(2).map((address) => {
    const [host, port] = address.split(':');
    return { host, port: Number(port) };
  });
  const client = createSentinel({ name: 'main', sentinelRootNodes });
  client.on('error', (error) => console.log(String(error)));
  await client.connect();
  for (let number = 1; ; number++) {
    try {
      await client.sAdd('node-redis', String(number));
      console.log(`acknowledged node-redis ${number}`);
    } catch (error) {
      console.log(`failed node-redis ${number} ${error}`);
    }
    await sleep(20);
  }
}

main();
