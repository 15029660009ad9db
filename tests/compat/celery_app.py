"""A Celery application, set up as Celery's guide says. The worker and the test both load it."""

import os

from celery import Celery

app = Celery("sums", broker=os.environ.get("SERVER_URL"), backend=os.environ.get("SERVER_URL"))


@app.task(name="add")
def add(x, y):
    return x + y


@app.task(name="total")
def total(numbers):
    return sum(numbers)
