"""RQ with a worker process: results, a dependency and a failure."""

import subprocess
import sys

from redis import Redis
from rq import Queue

URL = f"redis://127.0.0.1:{sys.argv[1]}"
queue = Queue(connection=Redis.from_url(URL))
broken = queue.enqueue("math.sqrt", -1)
jobs = [queue.enqueue("math.factorial", number) for number in range(8)]
last = queue.enqueue("math.sqrt", 81, depends_on=jobs)
assert last.get_status() == "deferred"

command = [sys.executable, "-c", "from rq.cli import main; main()", "worker", "--url", URL]
worker = subprocess.Popen(command, stdout=sys.stderr)
try:
    assert last.latest_result(timeout=50).return_value == 9
finally:
    worker.kill()
    worker.wait()

assert queue.failed_job_registry.get_job_ids() == [broken.id]
assert "ValueError" in broken.latest_result().exc_string
print(sum(job.return_value() for job in jobs))
