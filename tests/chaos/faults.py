"""What goes wrong with workers. Each fault is aimed at one that is stopped at the worst moment."""

import time
from contextlib import contextmanager

from django.db import Error, connection

from tests.chaos.worker import TTL, Step
from tests.project.models import Account
from tests.support.waiting import wait_until


@contextmanager
def overtaken_holder(crew):
    """A holder has read, and writes only once somebody else has changed what it read."""
    with crew.caught_at(Step.READ) as holder:
        read = wait_until(lambda: _balances(holder))
        yield
        wait_until(lambda: _balances(holder) not in (None, read), interval=0.05)


def _balances(worker):
    """None while another fault keeps the database away."""
    try:
        return set(Account.objects.filter(pk__in=worker.accounts).values_list("pk", "balance"))
    except Error:
        connection.close()


def stop_holder_after_read(crew):
    with overtaken_holder(crew):
        pass


def stop_holder_after_write(crew):
    with crew.caught_at(Step.WRITTEN):
        time.sleep(1.3 * TTL)


def stop_holder_at_commit(crew):
    with crew.caught_at(Step.COMMITTING):
        time.sleep(1.5 * TTL)


def kill_holder(crew):
    with crew.caught_at(Step.WRITTEN) as holder:
        crew.replace(holder)


def kill_between_commit_and_report(crew):
    with crew.caught_at(Step.COMMITTED) as worker:
        crew.replace(worker)


def kill_waiter(crew):
    with crew.caught_at(Step.READ) as holder:
        crew.replace(crew.waiter_behind(holder))


def stop_waiter(crew):
    """It is handed the lock while stopped, and hears of that after the lease."""
    with crew.caught_at(Step.READ) as holder:
        waiter = crew.waiter_behind(holder)
        waiter.stop()
    time.sleep(1.3 * TTL)
    waiter.resume()


WORKER_FAULTS = (
    stop_holder_after_read,
    stop_holder_after_write,
    stop_holder_at_commit,
    kill_holder,
    kill_between_commit_and_report,
    kill_waiter,
    stop_waiter,
)
