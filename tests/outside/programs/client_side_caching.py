"""redis-py's local cache answers repeated reads, and drops what another client changes."""

import sys
import time

from redis import Redis
from redis.cache import CacheConfig

ADDRESS = {"host": "127.0.0.1", "port": int(sys.argv[1]), "decode_responses": True}
reader = Redis(**ADDRESS, protocol=3, cache_config=CacheConfig())
writer = Redis(**ADDRESS)


def wait_for(key, value):
    deadline = time.monotonic() + 60
    while reader.get(key) != value:
        assert time.monotonic() < deadline, f"{key} stayed stale"
        time.sleep(0.001)


for version in range(20):
    writer.mset({f"price:{item}": version for item in range(4)})
    for item in range(4):
        wait_for(f"price:{item}", str(version))

before = writer.info("stats")["keyspace_hits"]
assert all(reader.get("price:0") == "19" for _ in range(100))
print(writer.info("stats")["keyspace_hits"] - before)

writer.pexpire("price:0", 1)
wait_for("price:0", None)
writer.flushall()
wait_for("price:1", None)
