// The cluster clients of ioredis and node-redis.
const assert = require("node:assert");
const Redis = require("ioredis");
const { createCluster } = require("redis");

const port = Number(process.argv[2]);
const keys = Array.from({ length: 100 }, (_, number) => `js${number}`);

async function ioredis() {
  const cluster = new Redis.Cluster([{ host: "127.0.0.1", port }], { enableAutoPipelining: true });
  await Promise.all(keys.map((key) => cluster.set(key, key)));
  assert.deepEqual(await Promise.all(keys.map((key) => cluster.get(key))), keys);
  const replies = await cluster.multi().set("{io}a", 1).incr("{io}a").exec();
  assert.deepEqual(replies, [[null, "OK"], [null, 2]]);
  assert.equal(await cluster.eval("return redis.call('get', KEYS[1])", 1, "js7"), "js7");
  const listener = cluster.duplicate();
  const heard = new Promise((resolve) => listener.on("message", (_, message) => resolve(message)));
  await listener.subscribe("news");
  await cluster.publish("news", "hello");
  assert.equal(await heard, "hello");
  listener.disconnect();
  cluster.disconnect();
  console.log("ioredis ok");
}

async function nodeRedis() {
  const cluster = await createCluster({ rootNodes: [{ url: `redis://127.0.0.1:${port}` }] }).connect();
  await Promise.all(keys.map((key) => cluster.append(key, "!")));
  assert.deepEqual(await Promise.all(keys.map((key) => cluster.get(key))), keys.map((key) => `${key}!`));
  assert.deepEqual(await cluster.multi().set("{nr}a", "1").incr("{nr}a").exec(), ["OK", 2]);
  let hear;
  const heard = new Promise((resolve) => (hear = resolve));
  await cluster.sSubscribe("shard-news", hear);
  await cluster.sPublish("shard-news", "hello");
  assert.equal(await heard, "hello");
  cluster.destroy();
  console.log("node-redis ok");
}

setTimeout(() => process.exit(1), 60_000);
ioredis().then(nodeRedis).then(() => process.exit(0));
