"""Unique Celery tasks: a backlog of twins, one team's backlog beside another team, and delay().

python -m benchmarks.tasks
"""

import itertools
import json
import statistics
import time
from contextlib import contextmanager

import redis
from celery import Celery

from benchmarks.harness import medians, print_table, private_redis, rate_of
from django_distlock.celery import UniqueTask
from tests.support.databases import create_tables, use_database
from tests.support.servers import PostgresServer, RedisServer
from tests.support.worker_groups import WorkerGroup

PROCESSES = 4
TWINS, WORK = 500, 0.02
QUIET = 1.0
BACKLOG, LIMIT, EXPORT, PROBES = 200, 2, 0.05, 20


def make_app(broker, is_worker=False):
    # A worker has Celery's Django fixup, which closes connections after each task.
    app = Celery(broker=broker, set_as_current=is_worker, fixups=None if is_worker else [])
    client = redis.Redis.from_url(broker)

    def work(team, number, seconds=0):
        started = time.monotonic()
        time.sleep(seconds)
        client.rpush(f"runs:{team}", json.dumps([number, started, time.monotonic()]))

    @app.task(name="relay", shared=False)
    def relay(team, number, seconds):
        work(team, number, seconds)
        if number + 1 < TWINS:
            relay.delay(team, number + 1, seconds)

    unique = {"base": UniqueTask}
    for name, options in {
        "plain": {},
        "unique": unique,
        "twins": unique | {"unique_on": "team", "on_duplicate": "queue"},
        "export": unique | {"concurrency": LIMIT, "concurrency_on": "team"},
        "debounced": unique | {"unique_on": "team", "debounce": QUIET, "debounce_max": 600},
        "paced": unique | {"rate": "10/s"},
    }.items():
        app.task(work, name=name, shared=False, **options)
    return app


class Bench:
    def __init__(self, broker):
        self.tasks = make_app(broker.url).tasks
        self._broker, self._client = broker, redis.Redis.from_url(broker.url, socket_timeout=None)
        self._teams = itertools.count()

    @contextmanager
    def worker(self):
        log = self._broker.folder / "worker.log"
        worker = WorkerGroup(make_app, self._broker.url, True, processes=PROCESSES, log=log)
        try:
            worker.wait_ready()
            self.runs(self.send("twins", 20, 0), 20)  # To warm up.
            yield
        finally:
            worker.kill()

    def send(self, task, count, seconds):
        """Calls for a new team, which is returned."""
        team = next(self._teams)
        for number in range(count):
            self.tasks[task].delay(team, number, seconds)
        return team

    def runs(self, team, count):
        """The team's next runs: their numbers, starts and ends."""
        return [json.loads(self._client.blpop(f"runs:{team}", 60)[1]) for _ in range(count)]

    def has_runs(self, team):
        return self._client.exists(f"runs:{team}")

    def messages(self):
        """Only a publish is an LPUSH, so Redis counts them."""
        return self._client.info("commandstats")["cmdstat_lpush"]["calls"]


def twins(bench):
    def measure(task, sent):
        messages, began = bench.messages(), time.monotonic()
        runs = bench.runs(bench.send(task, sent, WORK), TWINS)
        messages, elapsed = bench.messages() - messages, runs[-1][2] - began
        if sorted(number for number, _, _ in runs) != list(range(TWINS)):
            raise SystemExit("A call was lost, or ran twice.")
        if any(later[1] < earlier[2] for earlier, later in itertools.pairwise(runs)):
            raise SystemExit("Two twins overlapped.")
        late = max(place - number for place, (number, _, _) in enumerate(runs))
        times = [f"{elapsed:.1f} s", f"{elapsed / (TWINS * WORK):.2f}x"]
        return [f"{messages / TWINS:.2f}", *times, str(late)]

    # The relay shows what the broker and the machine allow.
    cases = {"queued twins": ("twins", TWINS), "a plain task that sends the next": ("relay", 1)}
    print_table(
        f"{TWINS} runs of {WORK * 1000:.0f} ms, one at a time, on {PROCESSES} processes",
        ["", "messages a run", "time", "of their work", "most places late"],
        [[title, *measure(*case)] for title, case in cases.items()],
    )


def teams(bench):
    def wait_of_a_call():
        sent = time.monotonic()
        ((_, started, _),) = bench.runs(bench.send("export", 1, 0), 1)
        return started - sent

    def measure(task):
        team = bench.send(task, BACKLOG, EXPORT) if task else None
        first, later = wait_of_a_call(), []
        for _ in range(PROBES):
            time.sleep(EXPORT)
            later.append(wait_of_a_call())
        bench.runs(team, BACKLOG if task else 0)
        return {"first": first, "median": statistics.median(later), "longest": max(later)}

    cases = {"none": "", f"concurrency={LIMIT}": "export", "a plain task": "plain"}
    waits = medians(lambda case: measure(cases[case]), cases, rounds=2)
    rows = [[case, *(f"{s * 1000:,.0f} ms" for s in own.values())] for case, own in waits.items()]
    print_table(
        f"One team sends {BACKLOG} calls of {EXPORT * 1000:.0f} ms. Another team's call waits:",
        ["the first team's backlog", "sent right behind it", "sent later, median", "longest"],
        rows,
    )


def sending(bench):
    numbers = itertools.count()
    calls = {
        "plain task": lambda: bench.tasks["plain"].delay(0, next(numbers)),
        "unique task": lambda: bench.tasks["unique"].delay(0, next(numbers)),
        "unique task, a duplicate": lambda: bench.tasks["unique"].delay(0, -1),
    }
    rates = medians(lambda name: {"rate": rate_of(calls[name], 0.2)}, calls, rounds=15)
    plain = rates["plain task"]["rate"]
    print_table(
        "delay() on a Redis broker",
        ["", "per second", "ratio"],
        [
            [name, f"{own['rate']:,.0f}", f"{own['rate'] / plain:.2f}"]
            for name, own in rates.items()
        ],
    )


def main():
    with (
        private_redis(),
        RedisServer() as broker,
        PostgresServer(durable=True) as postgres,
        use_database(postgres.settings),
    ):
        create_tables()
        bench = Bench(broker)
        with bench.worker():
            twins(bench)
            teams(bench)
        sending(bench)


if __name__ == "__main__":
    main()
