// Adds numbers through ioredis's cluster client while test_cluster.py moves slots and kills primaries.
const { Cluster } = require('ioredis');
const { address } = require('./support');

const SETS = Array.from({ length: 20 }, (_, n) => `set:${n}`);

async function main() {
  const nodes = Array.from({ length: 6 }, (_, n) => ({ ...address, port: address.port + n }));
  // The 16 tries that ioredis makes must outlast a failover.
  const client = new Cluster(nodes, { retryDelayOnFailover: 500, retryDelayOnClusterDown: 500 });
  client.on('error', (error) => console.log(error.message));
  for (let number = 1; !(await client.exists('stop')); number++) {
    await Promise.all(SETS.map((key) => client.sadd(key, number)));
  }
  client.disconnect();
}

main();
