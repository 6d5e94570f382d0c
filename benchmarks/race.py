"""How long `race` takes to try every order of two callers of ten statements each."""

import time
from functools import partial

from django.db.models import F

from benchmarks.harness import print_table
from django_distlock import distlock
from django_distlock.testing import race
from tests.project.models import Account
from tests.support.databases import create_tables, use_database
from tests.support.servers import MariaDBServer, PostgresServer, SQLiteFile

STATEMENTS = 10
TARGET = 10.0

SERVERS = {
    "PostgreSQL": partial(PostgresServer, durable=True),
    "MariaDB": partial(MariaDBServer, durable=True),
    "SQLite": SQLiteFile,
}


def unlocked():
    """Nothing ever waits, so there are as many orders as there can be."""
    for _ in range(STATEMENTS // 2):
        Account.objects.get()
        Account.objects.update(balance=F("balance") + 1)


def fenced():
    with distlock("account", atomic=True):
        unlocked()


def check(results):
    assert Account.objects.get().balance == STATEMENTS


def measure(caller):
    started = time.perf_counter()
    orders = race(caller, caller, check=check)
    return f"{orders} in {time.perf_counter() - started:.1f} s"


def main():
    rows = []
    for name, server in SERVERS.items():
        with server() as running, use_database(running.settings) as connection:
            connection.settings_dict["TEST"]["NAME"] = running.settings["NAME"]
            create_tables()
            Account.objects.create()
            rows.append([name, measure(unlocked), measure(fenced)])
    print_table(
        f"Orders of two callers of {STATEMENTS} statements (target on PostgreSQL: {TARGET:g} s)",
        ["", "no lock", "atomic=True"],
        rows,
    )


if __name__ == "__main__":
    main()
