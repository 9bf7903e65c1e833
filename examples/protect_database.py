"""Counts the queries that reach a SQLite database, with and without each cure.

Start ostraca, then: python3 examples/protect_database.py [PORT]
It needs redis-py. It uses keys under `example:`, and sets `ttl-jitter` and `coalesce-misses`
for a moment.
"""

import sqlite3
import sys
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import redis

ROWS = 1000
CLIENTS = 200
PORT = int(sys.argv[1]) if len(sys.argv) > 1 else 6379

cache = redis.Redis(port=PORT, decode_responses=True, max_connections=CLIENTS + 1)


class Database:
    """A table of products, whose queries take some time and are counted."""

    def __init__(self, seconds_per_query: float = 0.0) -> None:
        self.connection = sqlite3.connect(":memory:", check_same_thread=False)
        self.connection.execute("CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT)")
        rows = [(number, f"product {number}") for number in range(ROWS)]
        self.connection.executemany("INSERT INTO products VALUES (?, ?)", rows)
        self.seconds_per_query = seconds_per_query
        self.lock = threading.Lock()
        self.queries = 0
        self.is_down = False
        self.prefix = f"example:{uuid.uuid4().hex}"

    def key(self, number: int | str) -> str:
        return f"{self.prefix}:{number}"

    def load(self, number: int) -> str | None:
        with self.lock:
            self.queries += 1
            if self.is_down:
                raise sqlite3.OperationalError("the database is down")
            query = self.connection.execute("SELECT name FROM products WHERE id = ?", (number,))
            row = query.fetchone()
        time.sleep(self.seconds_per_query)
        return str(row[0]) if row else None


def read_plainly(database: Database, number: int, cache: redis.Redis = cache) -> str | None:
    value = cache.get(database.key(number))
    if value is None and (value := database.load(number)) is not None:
        cache.set(database.key(number), value, ex=60)
    return None if value is None else str(value)


def read_with_lease(database: Database, number: int) -> str | None:
    key = database.key(number)
    status, value, token = cache.execute_command("CACHE.GET", key, "WAIT", 3000)
    if status in ("busy", "failed"):
        raise LookupError(f"{key} cannot be loaded now: {status}")
    if token is not None:
        try:
            value = database.load(number)
        except sqlite3.Error:
            cache.execute_command("CACHE.RELEASE", key, token, "BACKOFF", 1000)
            if status == "refresh":
                return str(value)
            raise
        if value is None:
            cache.execute_command("CACHE.ABSENT", key, token, "EX", 10)
        else:
            cache.execute_command("CACHE.SET", key, token, value, "EX", 60, "STALE", 30_000)
    return None if value is None else str(value)


def read_with_filter(database: Database, number: int) -> str | None:
    with cache.pipeline() as transaction:
        transaction.exists(database.key("ids"))
        transaction.execute_command("BF.EXISTS", database.key("ids"), number)
        has_filter, may_exist = transaction.execute()
    if has_filter and not may_exist:
        return None
    return read_with_lease(database, number)


Reader = Callable[[Database, int], str | None]


def stampede(read: Reader) -> int:
    """Many clients want one cold key."""
    database = Database(seconds_per_query=0.5)
    with ThreadPoolExecutor(CLIENTS) as clients:
        names = set(clients.map(lambda _: read(database, 7), range(CLIENTS)))
    assert names == {"product 7"}
    return database.queries


def read_on_own_connection(database: Database, number: int) -> str | None:
    """As a process of a web server does. A pool would lend the loader's connection to others."""
    with redis.Redis(port=PORT, decode_responses=True) as own:
        return read_plainly(database, number, own)


def coalesced_stampede() -> int:
    """The same clients, unchanged, while the server holds their GETs back."""
    before = str(cache.config_get("coalesce-misses")["coalesce-misses"])
    cache.config_set("coalesce-misses", "example:* 30000")
    queries = stampede(read_on_own_connection)
    cache.config_set("coalesce-misses", before)
    return queries


def outage() -> tuple[int, int, int]:
    """The database is down, and a row is stale. Returns the answers, queries and whole seconds."""
    database = Database()
    _, _, token = cache.execute_command("CACHE.GET", database.key(7))
    cache.execute_command("CACHE.SET", database.key(7), token, "old", "PX", 1, "STALE", 600_000)
    database.is_down = True
    started = time.monotonic()
    answers = []
    for _ in range(200):
        time.sleep(0.006)
        answers.append(read_with_lease(database, 7))
    return answers.count("old"), database.queries, int(time.monotonic() - started)


def missing_rows(read: Reader, distinct: int) -> int:
    """A thousand requests ask for rows that do not exist."""
    database = Database()
    cache.execute_command("BF.RESERVE", database.key("ids"), 0.01, ROWS)
    cache.execute_command("BF.MADD", database.key("ids"), *range(ROWS))
    cache.expire(database.key("ids"), 60)
    for request in range(1000):
        assert read(database, ROWS + request % distinct) is None
    return database.queries


def lost_filter() -> int:
    """The filter has been evicted, or a restart has lost it. The rows must still be found."""
    database = Database()
    assert read_with_filter(database, 7) == "product 7"
    return database.queries


def avalanche(rule: str) -> int:
    """Every row is cached at once. Returns the queries of the worst second after they expire."""
    database = Database()
    before = str(cache.config_get("ttl-jitter")["ttl-jitter"])
    cache.config_set("ttl-jitter", rule)
    with cache.pipeline() as warm_up:
        for number in range(ROWS):
            warm_up.set(database.key(number), f"product {number}", ex=60)
            warm_up.expiretime(database.key(number))
        seconds = warm_up.execute()[1::2]
    cache.config_set("ttl-jitter", before)
    # Skip the wait: drop the keys that share the worst second, and read everything again.
    worst = Counter(seconds).most_common(1)[0][0]
    cache.delete(*(database.key(number) for number in range(ROWS) if seconds[number] == worst))
    for number in range(ROWS):
        read_plainly(database, number)
    return database.queries


def main() -> None:
    print("Queries to the database: without, with")
    print("lease", stampede(read_plainly), stampede(read_with_lease))
    print("coalescing", stampede(read_on_own_connection), coalesced_stampede())
    print("absence", missing_rows(read_plainly, 10), missing_rows(read_with_lease, 10))
    print("filter", missing_rows(read_with_lease, 1000), missing_rows(read_with_filter, 1000))
    print("jitter", avalanche(""), avalanche("example:* 50"))
    print("Queries for a row after its filter is lost:", lost_filter())
    print("Stale answers, queries and seconds in an outage:", *outage())


if __name__ == "__main__":
    main()
