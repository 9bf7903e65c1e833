// memjs with its defaults. The arguments are a port, and a user and password if any.

const assert = require("node:assert/strict");
const memjs = require("memjs");

async function main() {
  const [port, username, password] = process.argv.slice(2);
  // Only the timeouts are not the defaults, since the test may run on a loaded machine.
  const options = { username, password, timeout: 30, conntimeout: 30 };
  const cache = memjs.Client.create(`127.0.0.1:${port}`, options);
  await cache.flush();
  assert.equal(await cache.set("row", "ab", { expires: 60 }), true);
  assert.equal(await cache.add("row", "x", {}), false);
  await cache.append("row", "c");
  assert.equal(String((await cache.get("row")).value), "abc");
  assert.equal((await cache.increment("count", 1, { initial: 5 })).value, 5);
  assert.equal((await cache.increment("count", 2, {})).value, 7);
  assert.equal(await cache.touch("row", 5), true);
  assert.equal(await cache.delete("row"), true);
  assert.equal((await cache.get("row")).value, null);
  cache.close();
  console.log("ok");
}

main();
