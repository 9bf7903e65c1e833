"""Everyday use of redis-py, against the loopback port given as the argument."""

import sys

import redis


def strings(client):
    assert client.set("greeting", b"hello\x00\xff", ex=1000)
    assert client.get("greeting") == b"hello\x00\xff"
    assert 0 < client.ttl("greeting") <= 1000
    assert client.mset({f"key:{n}": n for n in range(100)})
    assert client.mget("key:7", "missing") == [b"7", None]
    assert len(set(client.scan_iter("key:*"))) == 100
    assert client.incrbyfloat("price", 1.5) == 1.5
    pipeline = client.pipeline(transaction=False)
    assert pipeline.incr("n").incr("n").get("n").execute() == [1, 2, b"2"]
    assert client.info()["redis_version"] == "8.8.0"
    assert client.client_getname() in ("smoke", b"smoke")


def collections(client):
    assert client.hset("user", mapping={"name": "x", "age": 3}) == 2
    assert client.hgetall("user") == {b"name": b"x", b"age": b"3"}
    assert client.rpush("queue", "a", "b") == 2
    assert list(client.blpop(["queue"], 1)) == [b"queue", b"a"]
    assert client.sadd("tags", "a", "b") == 2
    assert set(client.smembers("tags")) == {b"a", b"b"}
    assert client.zadd("board", {"a": 1.5, "b": 2}) == 2
    assert client.zscore("board", "a") == 1.5


def optimistic_transaction(client):
    with client.pipeline() as pipeline:
        pipeline.watch("stock")
        client.set("stock", 1)
        pipeline.multi()
        try:
            pipeline.decr("stock").execute()
        except redis.WatchError:
            assert client.get("stock") == b"1"
        else:
            raise AssertionError("the watched key changed, yet EXEC ran")


for protocol in (2, 3):
    with redis.Redis(
        "127.0.0.1", int(sys.argv[1]), db=protocol, protocol=protocol, client_name="smoke"
    ) as connection:
        strings(connection)
        collections(connection)
        optimistic_transaction(connection)
    print(f"RESP{protocol} ok")
