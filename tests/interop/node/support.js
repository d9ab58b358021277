const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');

const address = { host: '127.0.0.1', port: Number(process.argv[2]) };
assert(address.port, "the argument is the server's port");

/** Waits for `condition` to return something true. */
async function until(condition, what) {
  const deadline = Date.now() + 30_000;
  while (!(await condition())) {
    assert(Date.now() < deadline, `gave up waiting for ${what}`);
    await sleep(10);
  }
}

/** Closes `client` when test `t` ends, and fails it on an error that the library only reports. */
function using(t, client, close = 'close') {
  const errors = [];
  client.on('error', (error) => errors.push(error));
  t.after(() => client[close]());
  process.on('exit', () => assert.deepEqual(errors, []));
  return client;
}

module.exports = { address, until, using };
