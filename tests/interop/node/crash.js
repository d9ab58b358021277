// Adds and runs jobs while test_crash.py kills the server, and then accounts for each.
const assert = require('node:assert/strict');
const { Queue, Worker } = require('bullmq');
const Redis = require('ioredis');
const { address, until } = require('./support');

const BACKLOG = 50;

async function main() {
  const control = new Redis(address);
  const queue = new Queue('work', { connection: address });
  const worker = new Worker('work', async ({ data }) => data.n ** 2, {
    connection: address,
    concurrency: 4,
    // If a kill loses the reply that hands out a job, the job is stalled until its lock runs out.
    // By default that takes a minute, and a job may stall only once.
    lockDuration: 2000,
    stalledInterval: 500,
    maxStalledCount: 100,
  });
  for (const client of [control, queue, worker]) client.on('error', (e) => console.log(e.message));

  // With ids of our own, an addition that is sent again after a kill makes no second job.
  const add = (n) => queue.add('square', { n }, { jobId: `job-${n}` });
  let accepted = 0;
  while (!(await control.exists('stop-adding'))) {
    const room = Math.max(BACKLOG - (await queue.getWaitingCount()), 0);
    await Promise.all(Array.from({ length: room }, (_, n) => add(accepted + n)));
    accepted += room;
  }

  const unfinished = () => queue.getJobCountByTypes('waiting', 'active', 'delayed');
  await until(async () => (await unfinished()) === 0, 'the queue to drain');
  const results = new Map((await queue.getCompleted()).map((job) => [job.id, job.returnvalue]));
  for (let n = 0; n < accepted; n++) {
    assert.equal(results.get(`job-${n}`), n ** 2, `job ${n} of ${accepted} is lost or wrong`);
  }
  assert.equal(results.size, accepted);
  await Promise.all([worker.close(), queue.close(), control.quit()]);
}

main();
