"""What `atomic=True` and asyncio cost, beside their plainer alternatives.

python -m benchmarks.features
"""

import asyncio
import itertools
import time

import pglock
import redis.asyncio
from django.db import transaction

from benchmarks.harness import SECONDS, crew, medians, print_table, private_redis, rate_of
from django_distlock import distlock
from tests.project.models import Account
from tests.support.databases import create_tables, use_database
from tests.support.servers import PostgresServer

PROCESSES = 8


def add_one(accounts):
    account = accounts.get()
    account.balance += 1
    account.save()


def fenced(pk):
    with distlock(Account(pk=pk), atomic=True):
        add_one(Account.objects.filter(pk=pk))


def until_commit(pk):
    with distlock(Account(pk=pk)), transaction.atomic():
        add_one(Account.objects.filter(pk=pk))


def row_lock(pk):
    with transaction.atomic():
        add_one(Account.objects.select_for_update().filter(pk=pk))


def advisory_lock(pk):
    with transaction.atomic():
        pglock.advisory(f"account:{pk}", xact=True).acquire()
        add_one(Account.objects.filter(pk=pk))


UPDATES = {
    "distlock, atomic=True": fenced,
    "distlock, plain": until_commit,
    "select_for_update": row_lock,
    "django-pglock": advisory_lock,
}


def update_repeatedly(name, pk):
    return rate_of(lambda: UPDATES[name](pk))


def print_rates(title, columns, results, baseline):
    rows = [
        [name]
        + [f"{rates[key]:,.0f} ({rates[key] / results[baseline][key]:.2f}x)" for key in columns]
        for name, rates in results.items()
    ]
    print_table(title, ["", *columns], rows)


def transactions():
    with PostgresServer(durable=True) as server, use_database(server.settings):
        create_tables()
        pk = Account.objects.create().pk
        with crew(PROCESSES) as run:

            def measure(name):
                return {
                    "one process": update_repeatedly(name, pk),
                    f"{PROCESSES} processes": sum(run(update_repeatedly, name, pk)),
                }

            results = medians(measure, UPDATES, rounds=5)
    title = "Read-then-write updates of one PostgreSQL row, per second"
    print_rates(title, ["one process", f"{PROCESSES} processes"], results, "select_for_update")


def with_asyncio(server):
    async def rate(name, tasks):
        client = redis.asyncio.Redis.from_url(server.url)
        lock = distlock if name == "distlock" else lambda key: client.lock(key, timeout=30)
        started = time.perf_counter()

        async def repeat(key):
            for count in itertools.count():
                if time.perf_counter() - started > SECONDS:
                    return count
                async with lock(key):
                    pass

        total = sum(await asyncio.gather(*(repeat(f"bench:{n}") for n in range(tasks))))
        elapsed = time.perf_counter() - started
        await client.aclose()
        return total / elapsed

    def measure(name):
        return {"one task": asyncio.run(rate(name, 1)), "50 tasks": asyncio.run(rate(name, 50))}

    results = medians(measure, ["distlock", "redis.asyncio's lock"], rounds=5)
    title = "asyncio, a name per task: locks per second"
    print_rates(title, ["one task", "50 tasks"], results, "redis.asyncio's lock")


def main():
    with private_redis() as server:
        transactions()
        with_asyncio(server)


if __name__ == "__main__":
    main()
