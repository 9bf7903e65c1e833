"""RQ with a forking worker: results, a dependency and a failure."""

import sys

from redis import Redis
from rq import Queue, Worker

connection = Redis(host="127.0.0.1", port=int(sys.argv[1]))
queue = Queue(connection=connection)
jobs = [queue.enqueue("math.factorial", number) for number in range(8)]
last = queue.enqueue("math.sqrt", 81, depends_on=jobs)
broken = queue.enqueue("math.sqrt", -1)
assert last.get_status() == "deferred"

Worker([queue], connection=connection).work(burst=True, logging_level="CRITICAL")

assert last.return_value() == 9
assert queue.failed_job_registry.get_job_ids() == [broken.id]
assert "ValueError" in broken.latest_result().exc_string
print(sum(job.return_value() for job in jobs))
