// Writes through node-redis's Sentinel client, as test_sentinel.py describes.
const { setTimeout: sleep } = require('node:timers/promises');
const { createSentinel } = require('redis');

async function main() {
  const sentinelRootNodes = process.argv.slice(2).map((address) => {
    const [host, port] = address.split(':');
    return { host, port: Number(port) };
  });
  const connect = () =>
    createSentinel({ name: 'main', sentinelRootNodes })
      .on('error', (error) => console.log(String(error)))
      .connect();

  // A client that sends nothing can learn of a new primary only from the coordinators' events.
  const idle = await connect();
  idle.on('topology-change', ({ type, node }) => {
    if (type === 'MASTER_CHANGE') console.log(`idle node-redis moved to ${node.host}:${node.port}`);
  });

  const client = await connect();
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
