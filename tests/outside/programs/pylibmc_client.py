"""pylibmc in binary mode. The argument is a port."""

import sys

import pylibmc

cache = pylibmc.Client([f"127.0.0.1:{sys.argv[1]}"], binary=True, behaviors={"cas": True})
rows = {f"row{number}": {"id": number} for number in range(500)}
assert cache.set_multi(rows, time=60) == []
assert cache.get_multi([*rows, "none"]) == rows
assert not cache.add("row1", 1) and cache.replace("row1", 1)
_, version = cache.gets("row1")
assert cache.cas("row1", 41, version) and not cache.cas("row1", 0, version)
assert cache.incr("row1") == 42
assert cache.touch("row1", 5) and cache.delete("row1") and cache.get("row1") is None
assert int(cache.get_stats()[0][1]["curr_items"]) == 499
assert cache.flush_all() and cache.get("row2") is None
print("ok")
