const assert = require('node:assert/strict');
const { test } = require('node:test');
const { FlowProducer, Queue, QueueEvents, Worker } = require('bullmq');
const { address, until, using } = require('./support');

const options = { connection: address };

async function open(t, name) {
  const queue = using(t, new Queue(name, options));
  // Events are read from the start of the stream, since a job may finish before the first read.
  const events = using(t, new QueueEvents(name, { ...options, lastEventId: '0' }));
  await events.waitUntilReady();
  const work = (processor) => using(t, new Worker(name, processor, options));
  return { queue, events, work, outcome: (job) => job.waitUntilFinished(events, 30_000) };
}

test('two workers share jobs, and run each once', async (t) => {
  const { queue, work, outcome } = await open(t, 'squares');
  let runs = 0;
  const square = async ({ data }) => (runs++, data.n ** 2);
  work(square);
  work(square);
  const numbers = [...Array(50).keys()];
  const jobs = await queue.addBulk(numbers.map((n) => ({ name: 'square', data: { n } })));
  for (const n of numbers) assert.equal(await outcome(jobs[n]), n ** 2);
  assert.deepEqual([runs, await queue.getCompletedCount()], [50, 50]);
  assert.equal((await queue.clean(0, 20)).length, 20);
  await queue.obliterate();
  assert.equal(await queue.getCompletedCount(), 0);
});

test('priorities and delays set the order', async (t) => {
  const { queue, work, outcome } = await open(t, 'order');
  await queue.add('low', {}, { priority: 9 });
  await queue.add('high', {}, { priority: 1 });
  const distant = await queue.add('distant', {}, { delay: 3_600_000 });
  const delayed = await queue.add('delayed', {}, { delay: 300, priority: 10 });
  const order = [];
  work(async (job) => (order.push(job.name), Date.now() - job.timestamp));
  assert.ok((await outcome(delayed)) >= 300);
  assert.equal(await distant.getState(), 'delayed');
  await distant.promote();
  await outcome(distant);
  assert.deepEqual(order, ['high', 'low', 'delayed', 'distant']);
});

test('a job is retried until it succeeds or has no attempts left', async (t) => {
  const { queue, work, outcome } = await open(t, 'retries');
  work(async ({ attemptsMade }) => {
    if (attemptsMade < 2) throw new Error(`attempt ${attemptsMade + 1} failed`);
    return 'third time';
  });
  const backoff = { type: 'exponential', delay: 20 };
  assert.equal(await outcome(await queue.add('lucky', {}, { attempts: 3, backoff })), 'third time');
  const doomed = await queue.add('doomed', {}, { attempts: 2, backoff });
  await assert.rejects(outcome(doomed), /attempt 2 failed/);
  assert.deepEqual(await queue.getJobCounts('completed', 'failed'), { completed: 1, failed: 1 });
});

test('a parent adds up what its children in another queue return', async (t) => {
  const [sums, parts] = [await open(t, 'sums'), await open(t, 'parts')];
  sums.work(async (job) => Object.values(await job.getChildrenValues()).reduce((a, b) => a + b));
  const children = [1, 2, 3].map((n) => ({ name: 'part', queueName: 'parts', data: { n } }));
  const flows = using(t, new FlowProducer(options));
  const { job } = await flows.add({ name: 'sum', queueName: 'sums', children });
  assert.equal(await job.getState(), 'waiting-children');
  parts.work(async ({ data }) => data.n * 10);
  assert.equal(await sums.outcome(job), 60);
});

test('a scheduler repeats a job', async (t) => {
  const { queue, work } = await open(t, 'ticks');
  work(async () => {});
  await queue.upsertJobScheduler('tick', { every: 100, limit: 3 });
  await until(async () => (await queue.getCompletedCount()) === 3, 'three runs');
  assert.equal(await queue.getDelayedCount(), 0);
});

test("events tell a job's story", async (t) => {
  const { queue, events, work } = await open(t, 'story');
  const story = [];
  for (const name of ['added', 'waiting', 'active', 'progress', 'completed']) {
    events.on(name, (event) => story.push([name, event.jobId, event.data ?? event.returnvalue]));
  }
  const { id } = await queue.add('render', {});
  work(async (job) => (await job.updateProgress(50), { pages: 2 }));
  await until(() => story.length >= 5, 'the events');
  assert.deepEqual(story, [
    ['added', id, undefined],
    ['waiting', id, undefined],
    ['active', id, undefined],
    ['progress', id, 50],
    ['completed', id, { pages: 2 }],
  ]);
});
