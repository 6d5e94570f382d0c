"""distlock beside its peers: alone, under contention, and the wait at the tail.

python -m benchmarks.locks [--chart SVG]
"""

import argparse
import os
import statistics
import time
from contextlib import contextmanager

from benchmarks.harness import crew, medians, print_table, private_redis, rate_of
from benchmarks.peers import FLOOR, LOCKS, OURS
from tests.support.databases import use_database
from tests.support.processes import Child
from tests.support.servers import PostgresServer

PROCESSES = 16
CONTENDERS = [name for name in LOCKS if name != FLOOR]


@contextmanager
def servers():
    with private_redis() as server, PostgresServer() as database, use_database(database.settings):
        yield server


def uncontended(server, placement):
    def measure(name):
        def step():
            with LOCKS[name]():
                pass

        return {"rate": rate_of(step, seconds=0.1)}

    results = medians(measure, LOCKS, rounds=41)
    print_table(
        f"Acquire and release, one process, {placement}",
        ["", "per second", "microseconds", "distlock's rate"],
        [
            [name, f"{rate:,.0f}", f"{1e6 / rate:.0f}", f"{results[OURS]['rate'] / rate:.2f}x"]
            for name, rate in ((name, figures["rate"]) for name, figures in results.items())
        ],
    )
    server.client.config_resetstat()
    for _ in range(1000):
        with LOCKS[OURS]():
            pass
    scripts = server.client.info("commandstats")["cmdstat_evalsha"]
    print(
        f"  distlock makes {scripts['calls'] / 1000:g} round trips, "
        f"of {scripts['usec_per_call']:.0f} microseconds each inside Redis"
    )
    return results


def uncontended_on_one_core():
    """Waking another core can cost a virtual machine more than the lock, and varies far more."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # The servers inherit it.
    with servers() as server:
        uncontended(server, "on one core with the servers")


def compete(name, starts, seconds, inside, outside):
    """Returns, for each turn, when it began and how long it was waited for."""
    time.sleep(max(0, starts - time.monotonic()))
    turns = []
    while (asked := time.monotonic()) < starts + seconds:
        with LOCKS[name]():
            entered = time.monotonic()
            if inside:
                time.sleep(inside)
        turns.append((entered, entered - asked))
        if outside:
            time.sleep(outside)
    return turns


def contended(run, *, seconds, inside=0, outside=0):
    def measure(name):
        starts = time.monotonic() + 0.1
        by_worker = run(compete, name, starts, seconds, inside, outside)
        entries = sorted((at, who) for who, turns in enumerate(by_worker) for at, _ in turns)
        holders = [who for at, who in entries if at < starts + seconds]
        waits = [wait for turns in by_worker for _, wait in turns]
        return {
            "rate": len(holders) / seconds,
            "hand-offs": sum(map(int.__ne__, holders, holders[1:])) / seconds,
            "p99": statistics.quantiles(waits, n=100)[98] * 1000,
            "longest": max(waits) * 1000,
        }

    return medians(measure, CONTENDERS, rounds=5)


def empty_body(run):
    results = contended(run, seconds=1.5)
    ours = results[OURS]
    print_table(
        f"{PROCESSES} processes, one name, empty body. A hand-off passes it to another process",
        ["", "turns per second", "hand-offs per second", "distlock's hand-offs"],
        [
            [
                name,
                f"{figures['rate']:,.0f}",
                f"{figures['hand-offs']:,.0f}",
                f"{ours['hand-offs'] / figures['hand-offs']:.2f}x",
            ]
            for name, figures in results.items()
        ],
    )
    return results


def short_work(run):
    results = contended(run, seconds=3, inside=0.001, outside=0.001)
    print_table(
        f"{PROCESSES} processes, 1 ms inside and 1 ms outside",
        ["", "turns per second", "p99 wait, ms", "longest, ms", "p99 over distlock's"],
        [
            [
                name,
                f"{figures['rate']:,.0f}",
                f"{figures['p99']:,.1f}",
                f"{figures['longest']:,.0f}",
                f"{figures['p99'] / results[OURS]['p99']:.1f}x",
            ]
            for name, figures in results.items()
        ],
    )
    return results


def draw(path, panels):
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10})
    figure, axes = pyplot.subplots(1, len(panels), figsize=(13, 2.7), sharey=True)
    colours = ["#0c6b4f" if name == OURS else "#aab4b0" for name in CONTENDERS]
    for plot, (title, results, key) in zip(axes, panels, strict=True):
        bars = plot.barh(CONTENDERS, [results[name][key] for name in CONTENDERS], color=colours)
        plot.bar_label(bars, fmt="{:,.0f}", padding=3)
        plot.set_title(title, loc="left", fontsize=10)
        plot.set_xticks([])
        plot.tick_params(left=False)
        plot.margins(x=0.2)
        plot.spines[:].set_visible(False)
    axes[0].invert_yaxis()
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--chart", metavar="SVG", help="draw the figures to this file")
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        Child(uncontended_on_one_core).result(timeout=600)
    with servers() as server:
        alone = uncontended(server, "on any core")
        with crew(PROCESSES) as run:
            crowded, working = empty_body(run), short_work(run)
    if options.chart:
        panels = [
            ("Locks per second, one process\n(more is better)", alone, "rate"),
            (f"Turns per second, {PROCESSES} processes\n(more is better)", crowded, "rate"),
            (
                "Of those, hand-offs to\nanother process",
                crowded,
                "hand-offs",
            ),
            (f"p99 wait in ms, {PROCESSES} processes\n(less is better)", working, "p99"),
        ]
        draw(options.chart, panels)


if __name__ == "__main__":
    main()
