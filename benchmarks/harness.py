"""What the lock benchmarks share: servers, worker processes, alternating rounds, and tables."""

import statistics
import time
from contextlib import contextmanager

from django.test import override_settings

from tests.support import preload  # noqa: F401  Sets Django up.
from tests.support.processes import Child, hear, tell
from tests.support.servers import RedisServer

ROUNDS = 7
SECONDS = 1.0


@contextmanager
def private_redis():
    with RedisServer() as server, override_settings(CACHES=server.caches()):
        yield server


def medians(measure, candidates, rounds=ROUNDS):
    """Each candidate's median figures. They take turns, after one round to warm up."""
    results = {name: [] for name in candidates}
    for number in range(rounds + 1):
        for name in sorted(candidates, reverse=number % 2):
            results[name].append(measure(name))
    return {
        name: {key: statistics.median(each[key] for each in runs[1:]) for key in runs[0]}
        for name, runs in results.items()
    }


def rate_of(step, seconds=SECONDS):
    started, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        step()
        count += 1
    return count / elapsed


def _work():
    while True:
        function, arguments = hear()
        tell(function(*arguments))


@contextmanager
def crew(size):
    """Gives `run(function, *arguments)`, which calls it in every process and lists the results."""
    workers = [Child(_work) for _ in range(size)]

    def run(function, *arguments):
        for worker in workers:
            worker.tell((function, arguments))
        return [worker.hear(timeout=300) for worker in workers]

    try:
        yield run
    finally:
        for worker in workers:
            worker.kill()


def print_table(title, headings, rows):
    print(f"\n{title}")
    lines = [headings, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(headings))]
    for label, *cells in lines:
        padded = (cell.rjust(width + 3) for cell, width in zip(cells, widths[1:], strict=True))
        print(f"  {label.ljust(widths[0])}{''.join(padded)}", flush=True)
