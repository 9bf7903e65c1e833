// BullMQ with two workers: priorities, a delay, retries, events and a flow.
"use strict";

const assert = require("node:assert");
const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");

const options = { connection: { host: "127.0.0.1", port: Number(process.argv[2]) } };
const name = process.env.QUEUE ?? "work";
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

async function perform(job) {
  if (job.name === "total") return sum(Object.values(await job.getChildrenValues()));
  if (job.name === "flaky" && job.attemptsMade < 2) throw new Error("not yet");
  return job.data.number ** 2;
}

async function main() {
  const queue = new Queue(name, options);
  const events = new QueueEvents(name, { ...options, lastEventId: "0-0" });
  const flows = new FlowProducer(options);
  const workers = [0, 1].map(() => new Worker(name, perform, { ...options, concurrency: 4 }));
  const result = (job) => job.waitUntilFinished(events, 60_000);
  events.setMaxListeners(0);
  queue.setMaxListeners(0);

  const squares = Array.from({ length: 30 }, (_, number) => ({ name: "square", data: { number } }));
  const jobs = await queue.addBulk(squares.map((job, n) => ({ ...job, opts: { priority: n % 3 } })));
  const expected = sum(await Promise.all(jobs.map(result)));
  assert.equal(await result(await queue.add("flaky", { number: 3 }, { attempts: 3 })), 9);
  assert.equal(await result(await queue.add("square", { number: 4 }, { delay: 50 })), 16);

  const children = squares.map((job) => ({ ...job, queueName: name }));
  const flow = await flows.add({ name: "total", queueName: name, children });
  assert.equal(await result(flow.job), expected);
  console.log(expected, await queue.getCompletedCount());
  await Promise.all([...workers, flows, events, queue].map((part) => part.close()));
}

main();
