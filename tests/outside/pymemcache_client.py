import sys

from pymemcache import serde
from pymemcache.client.base import Client

client = Client(("127.0.0.1", int(sys.argv[1])), serde=serde.pickle_serde)
values = {"text": "héllo", "number": 7, "object": {"a": [1, 2]}, "large": b"x" * 900_000}
assert client.set_many(values) == []
assert client.get_many([*values, "missing"]) == values
assert client.incr("number", 3) == 10
_, version = client.gets("text")
assert client.cas("text", "new", version) is True
assert client.cas("text", "newer", version) is False
assert client.add("text", "other", noreply=False) is False
assert client.touch("text", 100, noreply=False) is True
assert client.delete("text", noreply=False) is True
assert client.stats()[b"curr_items"] == 3
assert client.flush_all(noreply=False) is True
assert client.get("number") is None
print("ok")
