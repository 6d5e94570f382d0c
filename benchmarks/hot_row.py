"""Slow work on one hot row, with a small connection pool: what do unrelated requests suffer?

python -m benchmarks.hot_row
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import pglock
from django.core.cache import cache
from django.db import connection, transaction

from benchmarks.harness import medians, print_table, private_redis
from django_distlock import distlock
from tests.project.models import Account
from tests.support.databases import create_tables, use_database
from tests.support.servers import PostgresServer

POOL, HOT_CLIENTS, OTHER_CLIENTS = 4, 8, 4
WORK, THINKING, SECONDS = 0.05, 0.01, 3
OURS = "distlock, atomic=True"


def work_on(accounts):
    account = accounts.get()
    time.sleep(WORK)  # As a call to another service would.
    account.balance += 1
    account.save()


def fenced(pk):
    with distlock(Account(pk=pk), atomic=True):
        work_on(Account.objects.filter(pk=pk))


def cache_lock(pk):
    with cache.lock(f"account:{pk}", timeout=30), transaction.atomic():
        work_on(Account.objects.filter(pk=pk))


def row_lock(pk):
    with transaction.atomic():
        work_on(Account.objects.select_for_update().filter(pk=pk))


def advisory_lock(pk):
    with transaction.atomic():
        pglock.advisory(f"account:{pk}", xact=True).acquire()
        work_on(Account.objects.filter(pk=pk))


UPDATES = {
    OURS: fenced,
    "cache.lock": cache_lock,
    "select_for_update": row_lock,
    "django-pglock": advisory_lock,
}


def request_until(end, view, pk):
    """How long each request took. As in Django, its connection goes back to the pool after it."""
    durations = []
    while (started := time.monotonic()) < end:
        view(pk)
        connection.close()
        durations.append(time.monotonic() - started)
        time.sleep(THINKING)
    return durations


def read_another(pk):
    Account.objects.get(pk=pk)


def measure(name):
    hot, other = Account.objects.create(), Account.objects.create()
    connection.close()
    started = time.monotonic()
    views = [(UPDATES[name], hot.pk)] * HOT_CLIENTS + [(read_another, other.pk)] * OTHER_CLIENTS
    with ThreadPoolExecutor(len(views)) as threads:
        results = list(threads.map(lambda pair: request_until(started + SECONDS, *pair), views))
    elapsed = time.monotonic() - started
    updates = sum(map(len, results[:HOT_CLIENTS]))
    hot.refresh_from_db()
    assert hot.balance == updates
    reads = [duration * 1000 for each in results[HOT_CLIENTS:] for duration in each]
    return {
        "updates": updates / elapsed,
        "longest": max(max(each) for each in results[:HOT_CLIENTS]) * 1000,
        "reads": len(reads) / SECONDS,
        "median": statistics.median(reads),
        "p99": statistics.quantiles(reads, n=100, method="inclusive")[98],
    }


def main():
    with private_redis(), PostgresServer(durable=True) as server:
        options = {"OPTIONS": {"pool": {"min_size": POOL, "max_size": POOL}}}
        with use_database(server.settings | options) as pooled:
            create_tables()
            results = medians(measure, UPDATES, rounds=3)
            pooled.close()
            pooled.close_pool()
    print_table(
        f"{HOT_CLIENTS} clients work {WORK * 1000:g} ms on one row, and {OTHER_CLIENTS} read "
        f"another, over a pool of {POOL}",
        ["", "updates/s", "slowest update, ms", "other reads/s", "median, ms", "p99, ms"],
        [
            [
                name,
                f"{figures['updates']:.1f}",
                f"{figures['longest']:.0f}",
                f"{figures['reads']:.0f}",
                f"{figures['median']:.1f}",
                f"{figures['p99']:.1f}",
            ]
            for name, figures in results.items()
        ],
    )


if __name__ == "__main__":
    main()
