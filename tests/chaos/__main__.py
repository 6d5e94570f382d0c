"""Move money between accounts while processes and Redis fail, then check the books."""

import argparse
import os
import sys

import django


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="default: 60")
    parser.add_argument("--seed", type=int, default=1, help="orders the faults; default: 1")
    parser.add_argument("--lock", choices=["distlock", "cache"], default="distlock")
    arguments = parser.parse_args()

    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.project.settings"
    django.setup()
    from tests.chaos.run import run
    from tests.support.databases import create_tables, use_database
    from tests.support.servers import NotInstalled, PostgresServer
    from tests.support.topologies import Watched

    print(f"lock: {arguments.lock}, seed: {arguments.seed}", flush=True)
    try:
        with PostgresServer() as postgres, use_database(postgres.settings), Watched() as redis:
            create_tables()
            report = run(redis, **vars(arguments))
    except NotInstalled as reason:
        return f"The chaos test needs Redis and PostgreSQL: {reason}."
    print(report)
    return 1 if report.violations else 0


if __name__ == "__main__":
    sys.exit(main())
