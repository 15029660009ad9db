// BullMQ: scripts, streams and blocking commands.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");
const { url, eventually } = require("../support");

const options = { connection: { url } };

test("jobs run once, and report their results", async () => {
  const errors = [];
  const queue = new Queue("sums", options);
  // By default it reads from whenever its first XREAD arrives, which may be after the first job.
  const events = new QueueEvents("sums", { ...options, lastEventId: "0-0" });
  const work = async (job) => {
    if (job.name === "flaky" && job.attemptsMade === 0) throw new Error("not yet");
    if (job.name === "total") return Object.values(await job.getChildrenValues()).reduce((a, b) => a + b);
    return job.data.n * 2;
  };
  const worker = new Worker("sums", work, { ...options, concurrency: 4 });
  const flows = new FlowProducer(options);
  const parts = [queue, events, worker, flows];
  parts.forEach((part) => part.on("error", (error) => errors.push(error)));
  await events.waitUntilReady();

  const numbers = Array.from({ length: 50 }, (_, n) => n);
  const jobs = await queue.addBulk(numbers.map((n) => ({ name: "double", data: { n } })));
  const results = await Promise.all(jobs.map((job) => job.waitUntilFinished(events)));
  assert.deepEqual(results, numbers.map((n) => n * 2));

  const retried = await queue.add("flaky", { n: 4 }, { attempts: 2, delay: 50 });
  assert.equal(await retried.waitUntilFinished(events), 8);
  const children = [1, 2].map((n) => ({ name: "double", queueName: "sums", data: { n } }));
  const flow = await flows.add({ name: "total", queueName: "sums", children });
  assert.equal(await flow.job.waitUntilFinished(events), 6);

  await eventually(() => queue.getJobCounts("completed", "failed"), { completed: 54, failed: 0 });
  assert.equal(await queue.getWorkersCount(), 1);
  await Promise.all(parts.map((part) => part.close()));
  assert.deepEqual(errors, []);
});
