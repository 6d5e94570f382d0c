"""The database store on PostgreSQL, beside django-pglock and the Redis store.

python -m benchmarks.stores
"""

import asyncio
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pglock
from django.db import connection, transaction
from django.test import override_settings

from benchmarks.harness import crew, medians, print_table, private_redis, rate_of
from django_distlock import distlock
from tests.project.models import Account
from tests.support.databases import create_tables, use_database
from tests.support.holders import wait_for_waiters
from tests.support.processes import Child, tell
from tests.support.servers import PostgresServer
from tests.support.waiting import wait_until

OURS, ON_REDIS, PGLOCK = "distlock, database", "distlock, Redis", "django-pglock"
ROW_LOCK = "select_for_update"
STORES = {OURS: {"DATABASE": "default"}, ON_REDIS: {}, PGLOCK: {}}
PROCESSES, WAITERS = 8, 200


def lock(name):
    return pglock.advisory("bench") if name == PGLOCK else distlock("bench", wait=None)


def store_of(name):
    return override_settings(DISTLOCK=STORES[name])


@contextmanager
def crews(size):
    """For each candidate, processes that keep their connections from round to round."""
    with store_of(OURS), crew(size) as on_database, store_of(ON_REDIS), crew(size) as others:
        yield {OURS: on_database, ON_REDIS: others, PGLOCK: others}


def cycle_rate(name):
    def step():
        with lock(name):
            pass

    return rate_of(step, seconds=0.1)


def uncontended():
    with crews(1) as run:
        results = medians(lambda name: {"rate": run[name](cycle_rate, name)[0]}, STORES, rounds=41)
    rates = {name: figures["rate"] for name, figures in results.items()}
    print_table(
        "Acquire and release, one process",
        ["", "per second", "microseconds", "of django-pglock's rate"],
        [
            [name, f"{rate:,.0f}", f"{1e6 / rate:.0f}", f"{rate / rates[PGLOCK]:.2f}x"]
            for name, rate in rates.items()
        ],
    )


def compete(name, starts, seconds):
    """Returns, for each turn, when it began and how long it was waited for."""
    time.sleep(max(0, starts - time.monotonic()))
    turns = []
    while (asked := time.monotonic()) < starts + seconds:
        with lock(name):
            entered = time.monotonic()
        turns.append((entered, entered - asked))
    return turns


def contended(seconds=1.5):
    def measure(name):
        starts = time.monotonic() + 0.1
        by_worker = run[name](compete, name, starts, seconds)
        entries = sorted((at, who) for who, turns in enumerate(by_worker) for at, _ in turns)
        holders = [who for at, who in entries if at < starts + seconds]
        waits = [wait for turns in by_worker for _, wait in turns]
        return {
            "hand-offs": sum(map(int.__ne__, holders, holders[1:])) / seconds,
            "p99": statistics.quantiles(waits, n=100)[98] * 1000,
        }

    with crews(PROCESSES) as run:
        results = medians(measure, STORES, rounds=5)
    print_table(
        f"{PROCESSES} processes, one name, empty body. A hand-off passes it to another process",
        ["", "hand-offs per second", "of django-pglock's", "p99 wait, ms"],
        [
            [
                name,
                f"{figures['hand-offs']:,.0f}",
                f"{figures['hand-offs'] / results[PGLOCK]['hand-offs']:.2f}x",
                f"{figures['p99']:.1f}",
            ]
            for name, figures in results.items()
        ],
    )


def ask(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


def wait_in_threads(name):
    """Returns when the last had its turn. Nobody disconnects until then."""
    connection.settings_dict["OPTIONS"]["application_name"] = "waiter"
    all_done = threading.Barrier(WAITERS)

    def take_turn(_):
        with lock(name):
            entered = time.monotonic()
        all_done.wait()
        connection.close()
        return entered

    with ThreadPoolExecutor(WAITERS) as pool:
        tell(max(pool.map(take_turn, range(WAITERS))))
    time.sleep(60)  # Keeps its connections for the parent to count.


def crowd():
    def connections():
        return ask("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'waiter'")

    def measure(name):
        wait_until(lambda: not connections())
        with store_of(name), lock(name):
            child = Child(wait_in_threads, name)
            if name == PGLOCK:
                wait_until(
                    lambda: ask("SELECT count(*) FROM pg_locks WHERE NOT granted") == WAITERS
                )
            else:
                wait_for_waiters("bench", WAITERS)
            while_waiting, freed = connections(), time.monotonic()
        try:
            seconds = child.hear() - freed
            most[name] = max(most.get(name, 0), while_waiting, connections())
        finally:
            child.kill()
        return {"rate": WAITERS / seconds}

    most = {}
    results = medians(measure, STORES, rounds=3)
    print_table(
        f"{WAITERS} threads of one process wait for one name, and then take their turns",
        ["", "most database connections", "turns per second"],
        [[name, str(most[name]), f"{figures['rate']:,.0f}"] for name, figures in results.items()],
    )


def circle(waiters, starts, ends):
    """Tasks that each queue again after their turn. Returns how many turns fell in that time."""

    async def keep_queueing():
        turns = 0
        while time.monotonic() < ends:
            async with distlock("bench", wait=None):
                turns += starts < time.monotonic() < ends
        return turns

    async def everyone():
        return sum(await asyncio.gather(*(keep_queueing() for _ in range(waiters))))

    return asyncio.run(everyone())


def long_queues(processes=4, seconds=2):
    def measure(waiters):
        starts = time.monotonic() + 1
        turns = sum(run(circle, waiters // processes, starts, starts + seconds))
        return {"ms": 1000 * seconds / turns}

    with store_of(OURS), crew(processes) as run:
        run(cycle_rate, OURS)  # Every process has started and connected.
        results = medians(measure, [100, 1000], rounds=3)
    print_table(
        f"A turn among the waiting tasks of {processes} processes, on the database",
        ["", "milliseconds", "of the cost among 100"],
        [
            [f"{size:,} waiters", f"{each['ms']:.2f}", f"{each['ms'] / results[100]['ms']:.2f}x"]
            for size, each in results.items()
        ],
    )


def deposit_rate(name, pk):
    def fenced():
        with distlock(Account(pk=pk), atomic=True, wait=None):
            deposit(Account.objects)

    def row_lock():
        with transaction.atomic():
            deposit(Account.objects.select_for_update())

    def deposit(accounts):
        account = accounts.get(pk=pk)
        account.balance += 1
        account.save()

    return rate_of(row_lock if name == ROW_LOCK else fenced, seconds=0.5)


def transactions(size):
    def measure(name):
        return {"rate": sum(run.get(name, run[PGLOCK])(deposit_rate, name, pk))}

    pk = Account.objects.create().pk
    with crews(size) as run:
        results = medians(measure, [OURS, ON_REDIS, ROW_LOCK])
    rates = {name: figures["rate"] for name, figures in results.items()}
    print_table(
        f"Read a row and save it, with atomic=True or a row lock. Processes: {size}",
        ["", "per second", "of select_for_update's"],
        [[name, f"{rate:,.0f}", f"{rate / rates[ROW_LOCK]:.2f}x"] for name, rate in rates.items()],
    )


class RoomyPostgres(PostgresServer):
    def command(self):
        return [*super().command(), "-c", f"max_connections={WAITERS + 50}"]


def main():
    with private_redis(), RoomyPostgres(durable=True) as server, use_database(server.settings):
        create_tables()
        uncontended()
        contended()
        crowd()
        long_queues()
        transactions(1)
        transactions(PROCESSES)


if __name__ == "__main__":
    main()
