"""Unique tasks as a user of 0.1 wrote them. Runs write a journal to Redis."""

import os
import time

import redis
from celery import Celery
from django.conf import settings

from django_distlock.celery import UniqueTask

app = Celery("upgrade", broker=settings.BROKER, backend=settings.BROKER)
app.conf.update(worker_prefetch_multiplier=1, broker_transport_options={"polling_interval": 0.05})


def work(key, seconds):
    with redis.Redis.from_url(settings.BROKER) as journal:
        journal.rpush(f"journal:{key}", f"start {os.environ['VERSION']}")
        time.sleep(seconds)
        while journal.exists(f"gate:{key}"):
            time.sleep(0.01)
        journal.rpush(f"journal:{key}", f"end {os.environ['VERSION']}")
    return os.environ["VERSION"]


@app.task(base=UniqueTask, name="merging")
def merging(key, details=None):
    return work(key, 0)


@app.task(base=UniqueTask, name="queueing", on_duplicate="queue", unique_lease=3)
def queueing(key):
    return work(key, 0.03)
