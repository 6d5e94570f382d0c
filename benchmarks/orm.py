"""How `first_free` scales with its table, and what `require_lock` costs.

python -m benchmarks.orm
"""

import time

from django.db import connection
from django.test.utils import CaptureQueriesContext

from benchmarks.harness import crew, medians, print_table, private_redis, rate_of
from django_distlock import distlock
from django_distlock.orm import require_lock
from django_distlock.signals import lock_acquired, lock_busy
from tests.project.models import Job, Wallet, WalletProxy
from tests.support.databases import create_tables, use_database
from tests.support.servers import PostgresServer

WORKERS = 8
# Rows, seconds of work on each, and whether the table has the index that the manual advises.
CASES = [
    (1_000, 0, True),
    (10_000, 0, True),
    (1_000, 0, False),
    (10_000, 0, False),
    (400, 0.1, True),
]


def work_off(work):
    counts = {"rows": 0, "attempts": 0, "queries": 0}

    def count_attempt(**kwargs):
        counts["attempts"] += 1

    def count_query(execute, *arguments):
        counts["queries"] += 1
        return execute(*arguments)

    lock_acquired.connect(count_attempt)
    lock_busy.connect(count_attempt)
    cpu_before = time.process_time()
    with connection.execute_wrapper(count_query):
        while True:
            with distlock.first_free(Job.objects.filter(state="new"), atomic=True) as job:
                if job is None:
                    return counts | {"cpu": time.process_time() - cpu_before}
                time.sleep(work)
                job.state, job.runs = "done", job.runs + 1
                job.save()
                counts["rows"] += 1


def pages_read():
    """By the whole database so far. Unlike time, it does not depend on the machine's load."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_stat_force_next_flush()")
        cursor.execute("SELECT sum(blks_hit + blks_read) FROM pg_stat_database")
        return int(cursor.fetchone()[0])


def empty_a_table(run, size, work, is_indexed):
    with connection.cursor() as cursor:
        cursor.execute("TRUNCATE project_job CASCADE")
        cursor.execute("DROP INDEX IF EXISTS new_jobs")
        if is_indexed:
            cursor.execute("CREATE INDEX new_jobs ON project_job (id) WHERE state = 'new'")
        Job.objects.bulk_create(Job() for _ in range(size))
        cursor.execute("ANALYZE")
    pages_before, started = pages_read(), time.perf_counter()
    workers = run(work_off, work)
    elapsed = time.perf_counter() - started
    totals = {key: sum(worker[key] for worker in workers) for key in workers[0]}
    totals["pages"] = max(run(pages_read)) - pages_before
    taken_once = Job.objects.filter(state="done", runs=1).count()
    if not taken_once == totals["rows"] == size:
        raise SystemExit(
            f"Of {size} rows, {taken_once} were taken once, in {totals['rows']} blocks."
        )
    return {key: total / size for key, total in (totals | {"seconds": elapsed}).items()}


def first_free():
    with crew(WORKERS) as run:
        empty_a_table(run, 200, 0, True)  # To warm up.
        costs = {case: empty_a_table(run, *case) for case in CASES}
    print_table(
        f"first_free: {WORKERS} workers take every row once. The cost of one row:",
        [
            "rows",
            "work",
            "index",
            "time",
            "workers' CPU",
            "lock attempts",
            "queries",
            "database pages",
        ],
        [
            [
                f"{size:,}",
                f"{work * 1000:.0f} ms",
                "yes" if is_indexed else "no",
                f"{cost['seconds'] * 1000:.2f} ms",
                f"{cost['cpu'] * 1000:.2f} ms",
                f"{cost['attempts']:.2f}",
                f"{cost['queries']:.1f}",
                f"{cost['pages']:.0f}",
            ]
            for (size, work, is_indexed), cost in costs.items()
        ],
    )


def guard():
    """A model and its proxy have one table, and only the proxy requires the lock."""
    models = {"plain": Wallet, "require_lock": require_lock(WalletProxy)}
    pk = Wallet.objects.bulk_create(Wallet() for _ in range(1000))[0].pk

    def measure(name):
        model = models[name]

        def deposit():
            with distlock(model(pk=pk), atomic=True):
                wallet = model.objects.get(pk=pk)
                wallet.balance += 1
                wallet.save()

        with CaptureQueriesContext(connection) as queries:
            deposit()
        reads = rate_of(lambda: list(model.objects.all()), 0.3) * 1000
        return {"queries": len(queries), "updates": rate_of(deposit, 0.5), "reads": reads}

    figures = medians(measure, models)
    print_table(
        "require_lock: a locked read and save, and reading 1,000 rows",
        ["model", "queries", "updates/s", "ratio", "rows read/s", "ratio"],
        [
            [name, f"{own['queries']:.0f}"]
            + [
                text
                for key in ("updates", "reads")
                for text in (f"{own[key]:,.0f}", f"{own[key] / figures['plain'][key]:.2f}")
            ]
            for name, own in figures.items()
        ],
    )
    if figures["require_lock"]["queries"] != figures["plain"]["queries"]:
        raise SystemExit("require_lock added a query.")


def main():
    with private_redis(), PostgresServer(durable=True) as server, use_database(server.settings):
        create_tables()
        first_free()
        guard()


if __name__ == "__main__":
    main()
