// Counts the queries that reach a database, with plain reads, coalesced misses and leases.
//
// Start ostraca, then: node examples/protect_database.js [PORT]
// It needs node-redis. It uses keys under `example:`, and sets `coalesce-misses` for a moment.

const assert = require("node:assert/strict");
const { randomUUID } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");
const { createClient } = require("redis");

const CLIENTS = 200;

/** @typedef {ReturnType<typeof createClient>} Cache */
/** @typedef {(cache: Cache, database: Database, id: number) => Promise<string | null>} Reader */
/** @typedef {[status: string, value: string | null, token: string | null]} Answer */

/** A stand-in for a table of a thousand products, whose queries take some time and are counted. */
class Database {
  queries = 0;
  isDown = false;
  #prefix = `example:${randomUUID()}`;

  /** @param {number} id */
  key(id) {
    return `${this.#prefix}:${id}`;
  }

  /**
   * @param {number} id
   * @returns {Promise<string | null>}
   */
  async load(id) {
    this.queries += 1;
    if (this.isDown) throw new Error("the database is down");
    await sleep(200);
    return id < 1000 ? `product ${id}` : null;
  }
}

/**
 * Sends a command that the library does not know.
 * @param {Cache} cache
 * @param {...(string | number)} words
 * @returns {Promise<unknown>}
 */
function send(cache, ...words) {
  return cache.sendCommand(words.map(String));
}

/** @type {Reader} */
async function readPlainly(cache, database, id) {
  const cached = await cache.get(database.key(id));
  if (cached !== null) return cached;
  const row = await database.load(id);
  if (row !== null) await cache.setEx(database.key(id), 60, row);
  return row;
}

/** @type {Reader} */
async function readWithLease(cache, database, id) {
  const key = database.key(id);
  const answer = await send(cache, "CACHE.GET", key, "WAIT", 3000, "TIED");
  const [status, value, token] = /** @type {Answer} */ (answer);
  if (status === "busy" || status === "failed") {
    throw new Error(`${key} cannot be loaded now: ${status}`);
  }
  if (token === null) return value;
  let row;
  try {
    row = await database.load(id);
  } catch (error) {
    await send(cache, "CACHE.RELEASE", key, token, "BACKOFF", 1000);
    if (status === "refresh") return value;
    throw error;
  }
  if (row === null) {
    await send(cache, "CACHE.ABSENT", key, token, "EX", 10, "JITTER", 20);
  } else {
    await send(cache, "CACHE.SET", key, token, row, "EX", 60, "STALE", 30_000);
  }
  return row;
}

/**
 * Many clients want one cold key. Each has its own connection, since a wait holds up all that shares it.
 * @param {Cache[]} clients
 * @param {Reader} read
 */
async function stampede(clients, read) {
  const database = new Database();
  const names = await Promise.all(clients.map((cache) => read(cache, database, 7)));
  assert.deepEqual(new Set(names), new Set(["product 7"]));
  return database.queries;
}

/**
 * The same clients, unchanged, while the server holds their GETs back.
 * @param {Cache[]} clients
 */
async function coalescedStampede(clients) {
  const before = await clients[0].configGet("coalesce-misses");
  await clients[0].configSet("coalesce-misses", "example:* 30000");
  const queries = await stampede(clients, readPlainly);
  await clients[0].configSet("coalesce-misses", before["coalesce-misses"]);
  return queries;
}

/**
 * The database is down, and a row is stale. Returns the answers, queries and whole seconds.
 * @param {Cache} cache
 */
async function outage(cache) {
  const database = new Database();
  const [, , token] = /** @type {Answer} */ (await send(cache, "CACHE.GET", database.key(7)));
  await send(cache, "CACHE.SET", database.key(7), String(token), "old", "PX", 1, "STALE", 600_000);
  database.isDown = true;
  const started = performance.now();
  let answers = 0;
  for (let request = 0; request < 200; request++) {
    await sleep(6);
    if ((await readWithLease(cache, database, 7)) === "old") answers += 1;
  }
  return [answers, database.queries, Math.floor((performance.now() - started) / 1000)];
}

async function main() {
  const url = `redis://127.0.0.1:${process.argv[2] ?? 6379}`;
  /** @type {Cache[]} */
  const clients = Array.from({ length: CLIENTS }, () => createClient({ url }));
  await Promise.all(clients.map((cache) => cache.connect()));
  const plain = await stampede(clients, readPlainly);
  console.log("Queries to the database: without, with");
  console.log("lease", plain, await stampede(clients, readWithLease));
  console.log("coalescing", plain, await coalescedStampede(clients));
  console.log("Stale answers, queries and seconds in an outage:", ...(await outage(clients[0])));
  await Promise.all(clients.map((cache) => cache.close()));
}

main();
