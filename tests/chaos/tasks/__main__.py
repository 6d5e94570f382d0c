"""Kill Celery workers and wipe the locks under a backlog, then account for every call."""

import argparse
import sys

from tests.support import preload  # noqa: F401  Sets Django up.


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.tasks", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="default: 60")
    parser.add_argument("--seed", type=int, default=1, help="orders the faults; default: 1")
    arguments = parser.parse_args()

    from tests.chaos.tasks.run import run
    from tests.support.databases import create_tables, use_database
    from tests.support.servers import NotInstalled, PostgresServer

    print(f"seed: {arguments.seed}", flush=True)
    try:
        with PostgresServer() as postgres, use_database(postgres.settings):
            create_tables()
            report = run(**vars(arguments))
    except NotInstalled as reason:
        return f"The chaos test needs Redis and PostgreSQL: {reason}."
    print(report)
    return 1 if report.violations else 0


if __name__ == "__main__":
    sys.exit(main())
