import asyncio

from django.db import transaction

from django_distlock.django_tasks import unique_task
from tests.django_tasks.journal import Journal
from tests.project.models import Account

LEASE = 1.5
BY_KEY = {"unique_on": "key", "unique_lease": LEASE}


def work(key, note):
    journal = Journal()
    with journal.client:
        journal.run(key, note)
    if note == "fail":
        raise RuntimeError
    return note


@unique_task
def bare(key, items=(), *, urgent=False):
    return key


@unique_task(unique_on=[])
def single(key):
    return key


@unique_task(**BY_KEY)
def plain(key, note=""):
    return work(key, note)


@unique_task(**BY_KEY)
async def asynchronous(key, note=""):
    return await asyncio.to_thread(work, key, note)


@unique_task(**BY_KEY, on_duplicate="raise")
def raising(key, note=""):
    return work(key, note)


@unique_task(**BY_KEY, on_duplicate="queue")
def queueing(key, note=""):
    return work(key, note)


@unique_task(**BY_KEY, on_duplicate="queue")
async def queueing_asynchronously(key, note=""):
    return await asyncio.to_thread(work, key, note)


@unique_task(**BY_KEY, unique_until="started")
def until_started(key, note=""):
    return work(key, note)


@unique_task(**BY_KEY, unique_queue_ttl=0.3)
def short_claim(key, note=""):
    return work(key, note)


@unique_task(**BY_KEY, unique_cooldown=60)
def cooling(key, note=""):
    return work(key, note)


@unique_task(**BY_KEY, unique_cooldown=0.5, unique_until="started")
def debounced(key, note=""):
    return work(key, note)


@unique_task(takes_context=True, priority=7)
def with_context(context, key):
    work(key, "")
    return context.task_result.id


@unique_task(**BY_KEY)
def paging(key, page=1):
    work(key, page)
    if page < 3:
        paging.enqueue(key, page + 1)


@unique_task(**BY_KEY)
async def paging_asynchronously(key, page=1):
    await asyncio.to_thread(work, key, page)
    if page < 3:
        await paging_asynchronously.aenqueue(key, page + 1)


@unique_task(**BY_KEY)
def writing(key):
    with transaction.atomic():
        Account.objects.create()
        work(key, "")
