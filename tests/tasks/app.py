"""The Celery app of the tests and of their workers. Runs write a journal to Redis."""

import asyncio
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import celery
import django
import redis
from asgiref.sync import async_to_sync
from celery import Celery
from celery.signals import before_task_publish, task_prerun
from django.conf import settings
from django.db import connections, transaction
from kombu import Exchange, Queue
from pydantic import BaseModel

from django_distlock.celery import UniqueTask
from tests.support.imports import watch_background_imports

# Only for a worker that starts from nothing.
if COLD := json.loads(os.environ.get("COLD_WORKER", "{}")):
    settings.CACHES = COLD["caches"]
    settings.DATABASES["default"] = COLD["database"]
    settings.DISTLOCK = COLD["distlock"]
    django.setup()

LEASE = 1.5
HAS_QUORUM_QUEUES = celery.VERSION >= (5, 5)
SENDS_MODELS = celery.VERSION >= (5, 7)

tenant = ContextVar("tenant", default="")

app = Celery("tests", set_as_current=False, fixups=[])
app.conf.update(
    accept_content=["json", "pickle"],
    worker_prefetch_multiplier=1,
    worker_lost_wait=0.5,
    broker_transport_options={"polling_interval": 0.05},
)


def configure(**options):
    app.conf.update(options)
    if HAS_QUORUM_QUEUES and app.conf.broker_url.startswith("amqp"):
        exchange, quorum = Exchange("tasks", type="topic"), {"x-queue-type": "quorum"}
        app.conf.task_queues = [
            Queue(name, exchange, routing_key=name, queue_arguments=quorum)
            for name in ("celery", "special")
        ]


def use_sentry():
    """With no DSN it sends nothing."""
    import sentry_sdk
    from sentry_sdk.integrations.celery import CeleryIntegration

    only = {"default_integrations": False, "integrations": [CeleryIntegration()]}
    sentry_sdk.init(dsn="", **only)


def prolong_background_imports():
    """In the worker's main process. The first is left half done for ever, so a fork meets it."""
    main, modules = os.getpid(), []

    def prolong(module):
        modules.append(module)
        while os.getpid() == main and len(modules) > 1:
            time.sleep(1)

    watch_background_imports(prolong)


def current_tenant():
    return tenant.get()


def pass_the_tenant_on(headers, **kwargs):
    if tenant.get():
        headers["tenant"] = tenant.get()


def enter_the_tenant(task, **kwargs):
    tenant.set(task.request.get("tenant", ""))


def prepare_worker(options):
    """They are Celery's settings, and "sentry" and "slow_imports"."""
    if options.pop("sentry", False):
        use_sentry()
    if options.pop("slow_imports", False):
        prolong_background_imports()
    configure(**options)
    before_task_publish.connect(pass_the_tenant_on)
    task_prerun.connect(enter_the_tenant)
    return app


if COLD:
    prepare_worker(COLD["options"])


def journal():
    url = app.conf.get("journal_url") or app.conf.broker_url
    return redis.Redis.from_url(url, decode_responses=True)


def work(task, key):
    """Note the run, and stay in it for as long as the key's gate, or the call's, is shut."""
    with journal() as client:
        request = task.request
        entry = {
            "key": key,
            "id": request.id,
            "pid": os.getpid(),
            "parent_id": request.parent_id,
            "expires": request.expires,
            "retries": request.retries,
            "note": str(request.args[1])[:20] if request.args and request.args[1:] else "",
            "compression": request.get("compression"),
            "properties": request.properties,
            "delivery": request.delivery_info,
            "headers": request.headers,
            "argsrepr": request.get("argsrepr"),
            "timelimit": request.timelimit,
            "tenant": tenant.get(),
            "trace": "sentry_sdk" in sys.modules and sys.modules["sentry_sdk"].get_traceparent(),
            "time": time.time(),
        }
        client.rpush("journal", json.dumps(entry | {"event": "start"}, default=str))
        while client.exists(f"gate:{key}", f"gate:{request.id}"):
            time.sleep(0.01)
        client.rpush(
            "journal", json.dumps(entry | {"event": "end", "time": time.time()}, default=str)
        )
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


def send_again_from_elsewhere(task, key):
    async def send():
        task.delay(key)

    async def gather():
        await asyncio.gather(send(), asyncio.sleep(0))

    work(task, key)
    if len([each for each in journal().lrange("journal", 0, -1) if key in each]) > 2:
        return
    if key == "in a thread":
        with ThreadPoolExecutor() as threads:
            threads.submit(task.delay, key).result()
    elif key == "async_to_sync":
        async_to_sync(send)()
    else:
        asyncio.run(gather() if key == "gathered" else send())


def send_again_first(task, key):
    if task.request.id == "first":
        task.delay(key)
    return work(task, key)


def refuse_to_start(*args):
    raise PermissionError


def refuse_while_told_to(task, *args):
    with journal() as client:
        if client.exists(f"gate:before {task.request.id}"):
            raise PermissionError


def fail(task, key):
    work(task, key)
    raise ConnectionError


def length_of(key, note):
    return len(key)


DURABLE = {"acks_late": True, "reject_on_worker_lost": True}

plain = unique("plain")
raising = unique("raising", on_duplicate="raise")
queueing = unique("queueing", on_duplicate="queue")
until_started = unique("until_started", unique_until="started")
durable = unique("durable", **DURABLE)
quiet = unique("quiet", ignore_result=True)
limited = unique("limited", time_limit=1)
short_claim = unique("short_claim", unique_queue_ttl=0.1)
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
roaming = unique("roaming", send_again_from_elsewhere)
eager_to_repeat = unique("eager_to_repeat", send_again_first)
unprepared = unique("unprepared", before_start=refuse_to_start)
writing = unique("writing", write_after_gate)
with_lease = unique("with_lease", report_token)
brief = unique("brief", work_briefly, ignore_result=True, **DURABLE)
tracked = unique("tracked", track_started=True, on_duplicate="queue", **DURABLE)
tracked_failure = unique("tracked_failure", fail, track_started=True, **DURABLE)
steady = unique("steady", on_duplicate="queue", **DURABLE)
# Under so long a lease, nothing in a test can be owed to an expiry or a sweep of its own.
long_lease = unique("long_lease", unique_lease=600)
long_queueing = unique("long_queueing", unique_lease=600, on_duplicate="queue", max_retries=0)

# The key is the team, and the note tells its calls apart.
BY_TEAM = {"unique_on": None, "concurrency_on": ["key"]}
export = unique("export", concurrency=2, concurrency_group="exports", **BY_TEAM)
export_pdf = unique("export_pdf", concurrency=2, concurrency_group="exports", **BY_TEAM)
by_plan = unique("by_plan", concurrency=length_of, **BY_TEAM)
single = unique("single", concurrency=1)
fussy_single = unique("fussy_single", concurrency=1, before_start=refuse_while_told_to)
failing_single = unique("failing_single", fail, concurrency=1)
two_queueing = unique("two_queueing", concurrency=2, on_duplicate="queue")

COOLDOWN = 0.5
cooling = unique("cooling", unique_cooldown=600)
cooling_failure = unique("cooling_failure", fail, unique_cooldown=600)
cooling_follow_up = unique("cooling_follow_up", unique_cooldown=COOLDOWN, unique_until="started")

WINDOW = 0.5
paced = unique("paced", rate=f"2/{WINDOW}s", **DURABLE)
hourly = unique("hourly", rate="1/h", rate_on="key", rate_group="supplier", unique_on=None)
hourly_too = unique("hourly_too", rate="1/h", rate_on="key", rate_group="supplier", unique_on=None)
paced_single = unique("paced_single", rate=f"2/{WINDOW}s", concurrency=1)
hourly_single = unique("hourly_single", rate="1/h", rate_on="key", concurrency=1, unique_on=None)

QUIET = 0.3
debounced = unique("debounced", debounce=QUIET, debounce_max=600)
patient = unique("patient", debounce=600)
impatient = unique("impatient", debounce=QUIET, debounce_max=2 * QUIET)


@app.task(name="collect", shared=False)
def collect(results):
    return results


@app.task(name="relay", shared=False)
def relay(name, args, **options):
    """Send from the worker, which may have a tracing library that the tests have not."""
    return app.tasks[name].apply_async(args, **options).id


class Order(BaseModel):
    key: str
    lines: int = 1


@app.task(name="typed", base=UniqueTask, bind=True, shared=False, pydantic=True, concurrency=1)
def typed(self, order: Order):
    work(self, order.key if isinstance(order, Order) else order["key"])
    return type(order).__name__
