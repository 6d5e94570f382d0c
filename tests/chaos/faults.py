"""What goes wrong. Each fault is aimed at a worker that is stopped at the worst moment."""

import time
from contextlib import contextmanager

from django.db import connection

from tests.chaos.worker import TTL, Step
from tests.project.models import Account
from tests.support.waiting import wait_until


@contextmanager
def overtaken_holder(crew):
    """A holder has read, and writes only once somebody else has changed what it read."""
    with crew.caught_at(Step.READ) as holder:
        balances = Account.objects.filter(pk__in=holder.accounts).values_list("pk", "balance")
        read = set(balances.all())
        yield
        wait_until(lambda: set(balances.all()) != read)


def stop_holder_after_read(crew, redis):
    with overtaken_holder(crew):
        pass


def stop_holder_after_write(crew, redis):
    with crew.caught_at(Step.WRITTEN):
        time.sleep(1.3 * TTL)


def stop_holder_at_commit(crew, redis):
    with crew.caught_at(Step.COMMITTING):
        time.sleep(1.5 * TTL)


def kill_holder(crew, redis):
    with crew.caught_at(Step.WRITTEN) as holder:
        crew.replace(holder)


def kill_between_commit_and_report(crew, redis):
    with crew.caught_at(Step.COMMITTED) as worker:
        crew.replace(worker)


def kill_waiter(crew, redis):
    with crew.caught_at(Step.READ) as holder:
        crew.replace(crew.waiter_behind(holder))


def stop_waiter(crew, redis):
    """It is handed the lock while stopped, and hears of that after the lease."""
    with crew.caught_at(Step.READ) as holder:
        waiter = crew.waiter_behind(holder)
        waiter.stop()
    time.sleep(1.3 * TTL)
    waiter.resume()


def cut_redis_connections(crew, redis):
    for kind in ("normal", "pubsub"):
        redis.primary.client.client_kill_filter(_type=kind)


def cut_database_connections(crew, redis):
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )


def flush_redis(crew, redis):
    with overtaken_holder(crew):
        redis.primary.client.flushall()
        redis.primary.client.script_flush()


def restart_redis_empty(crew, redis):
    with overtaken_holder(crew):
        primary = redis.primary
        primary.stop()
        primary.start()
    redis.heal()


def fail_over_by_hand(crew, redis):
    """For a while two primaries grant locks, with every worker running."""
    redis.fail_over()
    time.sleep(0.5)
    redis.heal()


def kill_primary(crew, redis):
    primary = redis.primary
    primary.stop()
    redis.successor_of(primary)
    primary.start()
    redis.heal()


def stop_primary(crew, redis):
    """It comes back believing that it is still the primary, and answers what it was asked."""
    primary = redis.primary
    with primary.frozen():
        redis.successor_of(primary)
        time.sleep(0.5)
    time.sleep(0.2)
    redis.heal()


FAULTS = (
    stop_holder_after_read,
    stop_holder_after_write,
    stop_holder_at_commit,
    kill_holder,
    kill_between_commit_and_report,
    kill_waiter,
    stop_waiter,
    cut_redis_connections,
    cut_database_connections,
    flush_redis,
    restart_redis_empty,
    fail_over_by_hand,
    kill_primary,
    stop_primary,
)
