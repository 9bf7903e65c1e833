"""redis-py's cluster client, in both protocols."""

import signal
import sys

from redis.cluster import LoadBalancingStrategy, RedisCluster


def next_message(listener):
    while not (message := listener.get_sharded_message(timeout=0.01)):
        pass
    return message


signal.alarm(60)
for protocol in [2, 3]:
    options = {"host": "127.0.0.1", "port": int(sys.argv[1]), "decode_responses": True}
    cluster = RedisCluster(protocol=protocol, **options)
    cluster.flushall()
    values = {f"key{number}": str(number) for number in range(100)}
    cluster.mset_nonatomic(values)
    assert cluster.mget_nonatomic(list(values)) == list(values.values())
    assert sorted(cluster.scan_iter()) == sorted(values)
    pipeline = cluster.pipeline()
    for key in values:
        pipeline.incr(key)
    assert pipeline.execute() == list(range(1, 101))
    with cluster.pipeline(transaction=True) as transaction:
        replies = transaction.incr("{t}a").incr("{t}b").execute()
    assert replies == [1, 1], replies
    assert cluster.eval("return redis.call('get', KEYS[1])", 1, "key7") == "8"
    listener = cluster.pubsub()
    listener.ssubscribe("news")
    assert next_message(listener)["type"] == "ssubscribe"
    cluster.spublish("news", "hello")
    assert next_message(listener)["data"] == "hello"
    strategy = LoadBalancingStrategy.ROUND_ROBIN_REPLICAS
    reader = RedisCluster(load_balancing_strategy=strategy, **options)
    while reader.get("{t}b") != "1":
        pass
print("redis-py ok")
