"""Celery with ostraca as its broker and result store: retries, a chain, a chord and a broadcast."""

import sys

from celery import Celery, chord
from celery.contrib.testing.worker import start_worker

URL = f"redis://127.0.0.1:{sys.argv[1]}"
app = Celery("jobs", broker=f"{URL}/0", backend=f"{URL}/1")


@app.task(name="square")
def square(number):
    return number * number


@app.task(name="total")
def total(numbers):
    return sum(numbers)


@app.task(name="flaky", bind=True)
def flaky(task):
    if task.request.retries < 2:
        raise task.retry(countdown=0)
    return task.request.retries


with start_worker(app, perform_ping_check=False, shutdown_timeout=60):
    assert (square.s(3) | square.s()).delay().get(timeout=60) == 81
    assert flaky.delay().get(timeout=60) == 2
    assert len(app.control.ping(limit=1, timeout=60)) == 1
    print(chord(square.s(number) for number in range(30))(total.s()).get(timeout=60))
