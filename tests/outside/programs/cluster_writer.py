"""Writes through a cluster client until its input ends, then reads every acknowledged write back."""

import select
import sys

from redis.cluster import RedisCluster
from redis.exceptions import RedisClusterException, RedisError

cluster = RedisCluster(host="127.0.0.1", port=int(sys.argv[1]), decode_responses=True)
written = []
number = 0
while True:
    # A line asks how many writes have been acknowledged.
    if select.select([sys.stdin], [], [], 0.002)[0]:
        if not sys.stdin.readline():
            break
        print(len(written), flush=True)
    number += 1
    # The tags put many keys in slots 0 and 1, which are the ones that move.
    key = ["{06S}", "{Qi}", ""][number % 3] + str(number)
    try:
        cluster.set(key, number)
        written.append((key, str(number)))
    # redis-py raises AttributeError at an ASK to a node that has no slots yet.
    except (RedisError, RedisClusterException, AttributeError) as error:
        print(f"not acknowledged: {error!r}", file=sys.stderr)
lost = [key for key, value in written if cluster.get(key) != value]
print(f"lost {lost}")
