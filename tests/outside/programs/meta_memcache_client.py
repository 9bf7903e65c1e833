"""meta-memcache, which sends the flag `h` with every read. The argument is a port."""

import sys

from meta_memcache import (
    CacheClient,
    Key,
    LeasePolicy,
    ServerAddress,
    connection_pool_factory_builder,
)

cache = CacheClient.cache_client_from_servers(
    servers=[ServerAddress(host="127.0.0.1", port=int(sys.argv[1]))],
    # Only the timeouts are not the defaults, since the test may run on a loaded machine.
    connection_pool_factory_fn=connection_pool_factory_builder(
        connection_timeout=30, recv_timeout=30
    ),
)
assert cache.set("row", {"id": 7}, ttl=60)
assert cache.get("row") == {"id": 7}
assert cache.multi_get([Key("row"), Key("none")]) == {Key("row"): {"id": 7}, Key("none"): None}
value, version = cache.get_cas("row")
assert cache.set("row", 1, ttl=60, cas_token=version)
assert not cache.set("row", 2, ttl=60, cas_token=version)
assert cache.get_or_lease("cold", lease_policy=LeasePolicy()) is None
assert not cache.refill("cold", "late", ttl=60)
assert cache.delta_initialize_and_get("count", 1, initial_value=5, initial_ttl=60) == 5
assert cache.delete("row") and cache.get("row") is None
print("ok")
