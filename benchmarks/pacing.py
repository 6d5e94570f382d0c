"""Rates on each store, and debouncing on a real worker.

python -m benchmarks.pacing
"""

import itertools
import statistics
import time
from bisect import bisect_left
from contextlib import suppress

from django.test import override_settings

from benchmarks.harness import crew, medians, print_table, private_redis
from benchmarks.tasks import QUIET, Bench
from django_distlock import distlock
from tests.support.databases import create_tables, use_database
from tests.support.servers import PostgresServer, RedisServer

PROCESSES, RATE, SECONDS, BURST = 8, 100, 12, 1000

names = (f"api:{number}" for number in itertools.count())


def enter_until(name, end, half_raise):
    times = []
    while time.monotonic() < end:
        with suppress(KeyError), distlock(name, rate=f"{RATE}/s", wait=None):
            times.append(time.monotonic())
            if half_raise and len(times) % 2:
                raise KeyError
    return times


def contend():
    """The rate reached is counted from the first entry of one window to that of the last."""
    with crew(PROCESSES) as run:
        run(enter_until, next(names), time.monotonic() + 2, False)  # To warm up.
        for half_raise in (False, True):
            times = run(enter_until, next(names), time.monotonic() + SECONDS, half_raise)
            times = sorted(itertools.chain(*times))
            most = max(bisect_left(times, at + 1) - n for n, at in enumerate(times))
            whole = (len(times) - 1) // RATE * RATE
            reached = whole / (times[whole] - times[0]) / RATE
            yield ["half raise" if half_raise else "none raise", str(most), f"{reached:.1%}"]


def cost_of_an_entry():
    """Each is timed as the last five entries that its window has room for."""

    def enter(name, rate, count):
        for _ in range(count):
            with distlock(name, rate=rate, wait=0):
                pass

    def measure(rate):
        name, count = next(names), int(rate.partition("/")[0])
        enter(name, rate, count - 5)
        began = time.perf_counter()
        enter(name, rate, 5)
        return {"cost": (time.perf_counter() - began) / 5}

    costs = medians(measure, ["10/s", "10000/m"])
    least = costs["10/s"]["cost"]
    rows = [
        [rate, f"{own['cost'] * 1e6:.0f} us", f"{own['cost'] / least:.2f}"]
        for rate, own in costs.items()
    ]
    print_table("An entry into a nearly full window, on Redis", ["", "time", "ratio"], rows)


def paced_tasks(bench):
    messages, team = bench.messages(), bench.send("debounced", BURST, 0)
    last_sent = time.monotonic()
    ((number, started, _),) = bench.runs(team, 1)
    time.sleep(2 * QUIET)
    if number != BURST - 1 or bench.has_runs(team):
        raise SystemExit("The burst did not give one run with its last arguments.")
    late = f"{(started - last_sent - QUIET) * 1000:.0f} ms"
    rows = [[f"{BURST:,} debounced calls", "1", str(bench.messages() - messages), late]]

    messages = bench.messages()
    starts = sorted(run[1] for run in bench.runs(bench.send("paced", 100, 0), 100))
    gaps = [later - earlier for earlier, later in zip(starts, starts[10:], strict=False)]
    if min(gaps) < 1:
        raise SystemExit("Eleven runs started within a second.")
    late = f"{(statistics.median(gaps) - 1) * 1000:.0f} ms, at most {(max(gaps) - 1) * 1000:.0f}"
    rows.append(['100 calls at rate="10/s"', "100", str(bench.messages() - messages), late])
    print_table("Tasks", ["", "runs", "messages", "start after their time"], rows)


def main():
    with (
        private_redis(),
        RedisServer() as broker,
        PostgresServer(durable=True) as postgres,
        use_database(postgres.settings),
    ):
        create_tables()
        rows = [[f"Redis, {case}", *figures] for case, *figures in contend()]
        with override_settings(DISTLOCK={"DATABASE": "default"}):
            rows += [[f"PostgreSQL, {case}", *figures] for case, *figures in contend()]
        title = f'{PROCESSES} processes on rate="{RATE}/s"'
        print_table(title, ["", "most in any second", "of the rate"], rows)
        cost_of_an_entry()
        bench = Bench(broker)
        with bench.worker():
            paced_tasks(bench)


if __name__ == "__main__":
    main()
