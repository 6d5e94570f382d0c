"""The admin's pages beside a million unrelated keys, 10,000 held locks or 100,000 waiting calls.

python -m benchmarks.admin [--calls DATABASE]
"""

import argparse
import json
import os
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from itertools import chain

from django.contrib.auth import get_user_model
from django.db import connection
from django.test import Client, override_settings

from benchmarks.harness import medians, print_table
from django_distlock import distlock
from django_distlock._leases.io import BLOCKING, finish
from django_distlock._leases.service import current_service
from django_distlock._stores.operations import Report
from django_distlock.admin._keys import key_of
from django_distlock.models import WaitingCall
from tests.operations.backlog import row
from tests.support.databases import create_tables, use_database
from tests.support.servers import MariaDBServer, PostgresServer, RedisServer, SQLiteFile

LIST = "/admin/django_distlock/heldlock/"
ROUNDS = 11

# Held locks, unrelated keys, and frames in each holder's stack. The first is the baseline.
SITUATIONS = [(100, 0, 0), (100, 1_000_000, 0), (10_000, 0, 0), (10_000, 0, 40)]
FRAME = ["django/core/handlers/base.py", 197, "BaseHandler._get_response"]

CALLS = "/admin/django_distlock/waitingcall/"
SERVERS = {"postgresql": PostgresServer, "mariadb": MariaDBServer, "sqlite": SQLiteFile}
# Waiting calls, their lines, and records of started calls. The first is the baseline.
BACKLOGS = [(1000, 1, 0), (100_000, 1, 0), (100_000, 100_000, 100_000)]
CALL_PAGES = {"open": {}, "filter": {"waits_for": "limit"}, "search": {"q": "'red', 999)"}}


def populate(server, locks, keys, frames):
    script = "for n = ARGV[1], ARGV[1] + 9999 do redis.call('SET', 'page:' .. n, n) end"
    for first in range(0, keys, 10_000):
        server.client.eval(script, 0, first)
    with override_settings(CACHES=server.caches()):
        stack = json.dumps([FRAME] * frames)
        for number in range(locks):
            handle = distlock(f"order:{number}", ttl=600).acquire().detach()  # Left to run out.
            if frames:
                report = Report(*handle["leases"][0], "null", stack)
                finish(BLOCKING.ask(current_service().client, report))


def pages(client):
    return {
        "list": partial(client.get, LIST),
        "refresh": partial(client.get, LIST, headers={"Distlock-Refresh": "1"}),
        "search": partial(client.get, LIST, {"q": "order:9"}),
        "detail": partial(client.get, f"{LIST}{key_of('order:9')}/change/"),
    }


def measure(servers, client):
    """Median seconds by page and situation. They take turns, so a busy machine slows all alike."""
    times = defaultdict(list)
    for _ in range(ROUNDS):
        for situation, server in servers.items():
            with override_settings(CACHES=server.caches()):
                distlock("order:9").locked()  # Connects.
                for page, fetch in pages(client).items():
                    began = time.perf_counter()
                    response = fetch()
                    times[page, situation].append(time.perf_counter() - began)
                    assert b'class="distlock-kind ' in response.content, "no lock was shown"
    return {key: statistics.median(values) for key, values in times.items()}


def log_in():
    create_tables()
    client = Client()
    client.force_login(get_user_model().objects.create_superuser("operator"))
    return client


def measure_locks():
    client = log_in()
    with ExitStack() as stack:
        servers = {situation: stack.enter_context(RedisServer()) for situation in SITUATIONS}
        for situation, server in servers.items():
            populate(server, *situation)
        times = measure(servers, client)

    print(f"Median of {ROUNDS} requests, and its ratio to the first row")
    print(f"{'locks':>7}{'other keys':>12}{'frames':>8}", end="")
    print("".join(f"{page:>19}" for page in pages(client)))
    for situation in SITUATIONS:
        cells = [
            f"{times[page, situation] * 1000:9.1f} ms"
            f"{times[page, situation] / times[page, SITUATIONS[0]]:6.2f}x"
            for page in pages(client)
        ]
        print(f"{situation[0]:7,}{situation[1]:12,}{situation[2]:8}" + "".join(cells))


def fill_table(waiting, lines, started):
    """The oldest rows are of calls that have started. Each waiting one has a body of 1 kB."""
    ended = (row(line="", run="", ticket="shown") for _ in range(started))
    calls = (
        row(f"('red', {n})", line=f"task-limit:export:{n % lines:032}", body=os.urandom(1000))
        for n in range(waiting)
    )
    WaitingCall.objects.bulk_create(chain(ended, calls), batch_size=1000)
    if connection.vendor == "postgresql":  # As autovacuum would, within a minute.
        connection.cursor().execute("ANALYZE")


def measure_calls(server):
    """Each backlog has a database of its own, and they take turns."""
    sites = {}
    for backlog in BACKLOGS:
        with use_database(database := server.new_database()):
            sites[backlog] = database, log_in()
            fill_table(*backlog)

    def visit(backlog):
        database, client = sites[backlog]
        times = {}
        with use_database(database):
            client.get("/admin/")  # Connects.
            for page, params in CALL_PAGES.items():
                began = time.perf_counter()
                response = client.get(CALLS, params)
                times[page] = time.perf_counter() - began
                assert b'class="distlock-call"' in response.content, "no call was shown"
        return times

    times = medians(visit, BACKLOGS, ROUNDS)
    rows = [
        [f"{number:,}" for number in backlog]
        + [
            f"{seconds * 1000:.1f} ms {seconds / times[BACKLOGS[0]][page]:5.2f}x"
            for page, seconds in times[backlog].items()
        ]
        for backlog in BACKLOGS
    ]
    title = f"Waiting calls on {server.settings['ENGINE'].rpartition('.')[2]}"
    print_table(title, ["calls", "lines", "started", *CALL_PAGES], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", choices=SERVERS, help="only the waiting calls, on this database")
    options = parser.parse_args()
    if not options.calls:
        measure_locks()
    with SERVERS[options.calls or "postgresql"]() as server:
        measure_calls(server)


if __name__ == "__main__":
    main()
