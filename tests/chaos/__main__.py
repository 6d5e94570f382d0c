"""Move money between accounts while processes and servers fail, then check the books."""

import argparse
import sys
from contextlib import ExitStack
from math import ceil

from tests.support import preload  # noqa: F401  Sets Django up.

# isort: split
from tests.chaos.databases import InMariaDB, InPostgreSQL
from tests.chaos.run import run
from tests.chaos.topologies import OneRedis, ThreeSentinels, ThreeShards
from tests.support.databases import create_tables, use_database
from tests.support.servers import NotInstalled, PostgresReplica, RedisServer
from tests.support.stale_reads import QUERY_CACHES, StaleReads

TOPOLOGIES = {
    "redis": OneRedis,
    "sentinel": ThreeSentinels,
    "cluster": ThreeShards,
    "database": InPostgreSQL,
    "mariadb": InMariaDB,
}


def run_on(name, query_cache, **options):
    with TOPOLOGIES[name].server() as database, use_database(database.settings):
        create_tables()
        with TOPOLOGIES[name](database) as topology, ExitStack() as stack:
            if query_cache:
                replica = stack.enter_context(PostgresReplica(database, delay=1))
                cache = stack.enter_context(RedisServer())
                options["stale"] = StaleReads(query_cache, cache.url, replica.settings)
            return run(topology, **options)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    add, end = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--topology", nargs="+", choices=TOPOLOGIES, help="run in turn; default: all")
    end("--seconds", type=float, default=30, help="how long each runs; default: 30")
    end("--faults", type=int, default=0, help="run until this many, split among the topologies")
    add("--crews", type=int, default=3, help="how many faults may overlap; default: 3")
    add("--seed", type=int, default=1, help="orders the faults; default: 1")
    add("--lock", choices=["distlock", "cache"], default="distlock")
    add("--query-cache", choices=QUERY_CACHES, help="read through it, and a lagging replica")
    arguments = parser.parse_args()
    # django-redis's own lock needs a Redis that django-redis can reach.
    usable = list(TOPOLOGIES) if arguments.lock == "distlock" else ["redis", "sentinel"]
    if arguments.query_cache:  # Its lagging replica is PostgreSQL's.
        usable = [name for name in usable if name != "mariadb"]
    arguments.topology = list(dict.fromkeys(arguments.topology or usable))
    if set(arguments.topology) - set(usable):
        parser.error(f"these options run only on {', '.join(usable)}")
    if arguments.crews < 1:
        parser.error("--crews must be at least 1")
    return arguments


def main():
    arguments = parse_arguments()
    names = arguments.topology
    options = {key: getattr(arguments, key) for key in ("lock", "seed", "crews", "query_cache")}
    options["seconds"] = 0 if arguments.faults else arguments.seconds
    options["at_least"] = ceil(arguments.faults / len(names))
    print(f"lock: {arguments.lock}, seed: {arguments.seed}", flush=True)
    reports = []
    for name in names:
        print(f"\n=== {name} ===", flush=True)
        try:
            reports.append(run_on(name, **options))
        except NotInstalled as reason:
            return f"The chaos test cannot start a server: {reason}."
        print(reports[-1], flush=True)
    faults = sum(report.faults.total() for report in reports)
    operations = sum(report.outcomes.total() for report in reports)
    violations = sum(len(report.violations) for report in reports)
    print(f"\nin all: {operations} operations, {faults} faults, {violations} violations")
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
