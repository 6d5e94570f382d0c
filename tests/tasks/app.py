"""The Celery app of the tests and of their workers. Runs write a journal to Redis."""

import json
import os
import time

import django
import redis
from celery import Celery
from django.conf import settings
from django.db import connections, transaction

from django_distlock.celery import UniqueTask

if CONFIG := json.loads(os.environ.get("WORKER_CONFIG", "{}")):
    settings.CACHES = CONFIG["caches"]
    settings.DATABASES["default"] = CONFIG["database"]
    django.setup()

LEASE = 1.5

app = Celery("tests", set_as_current=False, fixups=[])
app.conf.update(
    broker_url=CONFIG.get("broker"),
    result_backend=CONFIG.get("backend"),
    accept_content=["json", "pickle"],
    worker_prefetch_multiplier=1,
    worker_lost_wait=0.5,
    broker_transport_options={"polling_interval": 0.05},
)


def journal():
    return redis.Redis.from_url(app.conf.broker_url, decode_responses=True)


def work(task, key):
    """Note the run, and stay in it for as long as the key's gate is shut."""
    with journal() as client:
        request = task.request
        entry = {
            "key": key,
            "id": request.id,
            "pid": os.getpid(),
            "parent_id": request.parent_id,
            "expires": request.expires,
            "retries": request.retries,
            "delivery": request.delivery_info,
            "headers": request.headers,
            "argsrepr": request.get("argsrepr"),
        }
        client.rpush("journal", json.dumps(entry | {"event": "start"}))
        while client.exists(f"gate:{key}"):
            time.sleep(0.01)
        client.rpush("journal", json.dumps(entry | {"event": "end"}))
    return key


def unique(name, body=None, **options):
    def run(self, key, note=""):
        return (body or work)(self, key)

    options = {"unique_on": "key", "unique_lease": LEASE} | options
    return app.task(name=name, base=UniqueTask, bind=True, shared=False, **options)(run)


def retry_once(task, key):
    work(task, key)
    if not task.request.retries:
        with journal() as client:
            client.set(f"gate:{key}", 1)
        raise task.retry(countdown=0.5)
    return key


def fail_once(task, key):
    work(task, key)
    if not task.request.retries:
        raise ConnectionError
    return key


def replace_once(task, key):
    work(task, key)
    if not task.request.replaced_task_nesting:
        return task.replace(task.s(key))
    return "replaced"


def write_after_gate(task, key):
    from tests.project.models import Account

    try:
        with transaction.atomic():
            Account.objects.create(balance=1)
            work(task, key)
    finally:
        connections.close_all()


def report_token(task, key):
    work(task, key)
    return task.lease.token


def work_briefly(task, key):
    with journal() as client:
        client.rpush("journal", json.dumps({"event": "start", "key": key, "pid": os.getpid()}))
        time.sleep(0.05)
        client.rpush("journal", json.dumps({"event": "end", "key": key, "pid": os.getpid()}))


def send_again_once(task, key):
    work(task, key)
    if not task.request.parent_id:
        task.delay(key)


def refuse_to_start(*args):
    raise PermissionError


DURABLE = {"acks_late": True, "reject_on_worker_lost": True}

plain = unique("plain")
raising = unique("raising", on_duplicate="raise")
queueing = unique("queueing", on_duplicate="queue")
until_started = unique("until_started", unique_until="started")
durable = unique("durable", **DURABLE)
quiet = unique("quiet", ignore_result=True)
limited = unique("limited", time_limit=1)
short_claim = unique("short_claim", unique_queue_ttl=1)
retrying = unique("retrying", retry_once, on_duplicate="raise", **DURABLE)
autoretrying = unique(
    "autoretrying",
    fail_once,
    autoretry_for=[ConnectionError],
    default_retry_delay=0,
    on_duplicate="raise",
)
replacing = unique("replacing", replace_once, **DURABLE)
rescheduling = unique("rescheduling", send_again_once)
unprepared = unique("unprepared", before_start=refuse_to_start)
writing = unique("writing", write_after_gate)
with_lease = unique("with_lease", report_token)
brief = unique("brief", work_briefly, ignore_result=True, **DURABLE)


@app.task(name="collect", shared=False)
def collect(results):
    return results
