"""A process that moves money by plain read-then-write, and journals what it was told."""

import json
import logging
import random
import time
import uuid
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from enum import IntEnum

from django.core.cache import cache
from django.db import Error, connection, connections, transaction
from redis import RedisError
from redis.exceptions import LockError as CacheLockError

from django_distlock import LockBusy, LockLost, LockUnavailable, distlock
from tests.project.models import Account, Transfer
from tests.support.processes import pause

TTL = 1.0
WAIT = 3.0


class Step(IntEnum):
    NONE = 0
    WAITING = 1
    READ = 2
    WRITTEN = 3
    COMMITTING = 4
    COMMITTED = 5


def under_distlock(source, target):
    return distlock(Account(pk=source), Account(pk=target), atomic=True, ttl=TTL, wait=WAIT)


@contextmanager
def under_cache_lock(source, target):
    """django-redis's lock, used with care: in order, and around the whole transaction."""

    def release(lock):
        with suppress(RedisError):
            lock.release()

    with ExitStack() as stack:
        for account in sorted([source, target]):
            lock = cache.lock(f"account:{account}", timeout=TTL, sleep=0.01, blocking_timeout=WAIT)
            if not lock.acquire():
                raise CacheLockError
            stack.callback(release, lock)
        with transaction.atomic():
            yield


LOCKS = {"distlock": under_distlock, "cache": under_cache_lock}


def work(lock, accounts, seed, journal, panel, stale=None):
    """`panel` is shared memory. It shows the current step, and names a step to pause at."""
    logging.disable(logging.WARNING)
    with stale.in_use() if stale else nullcontext():
        _work(lock, accounts, seed, journal, panel, reads_between_turns=bool(stale))


def _work(lock, accounts, seed, journal, panel, reads_between_turns):
    choices = random.Random(seed)

    def reach(step):
        panel.step = step
        if panel.trap == step:
            panel.trap = Step.NONE
            pause()

    def commit(send=connection._commit):
        reach(Step.COMMITTING)  # Every check has passed, and only the fence's row lock is left.
        send()

    connection._commit = commit
    with open(journal, "a", buffering=1) as lines:

        def note(id, **facts):
            lines.write(json.dumps({"id": id, **facts}) + "\n")

        while not panel.quit:
            id, amount = str(uuid.uuid4()), choices.randint(1, 100_000)
            panel.source, panel.target = source, target = choices.sample(accounts, 2)
            note(id, source=source, target=target, amount=amount)
            outcome = _attempt(LOCKS[lock](source, target), id, source, target, amount, reach)
            note(id, outcome=outcome, ended=time.monotonic())
            if outcome == "committed":
                panel.commits += 1
            if reads_between_turns:
                _fill_the_cache(choices.sample(accounts, 2))
            # The rest leaves the processor to the servers, and to crews that run beside this one.
            time.sleep(choices.uniform(0, 0.06) if outcome == "committed" else 0.1)


def _read(pair, using=None):
    return list(Account.objects.using(using).filter(pk__in=sorted(pair)).order_by("pk"))


def _fill_the_cache(pair):
    """With the very query that holders make, from the replica and from the primary."""
    for alias in ("other", "default"):
        try:
            _read(pair, alias)
        except Error:
            connections[alias].close()


def _attempt(lock, id, source, target, amount, reach):
    try:
        reach(Step.WAITING)
        with lock:
            accounts = _read([source, target])
            reach(Step.READ)
            for account in accounts:
                account.balance += amount if account.pk == target else -amount
                account.save()
            Transfer.objects.create(id=id, source_id=source, target_id=target, amount=amount)
            reach(Step.WRITTEN)
        reach(Step.COMMITTED)
    except (LockBusy, CacheLockError):
        return "busy"
    except (LockUnavailable, RedisError):
        return "unavailable"
    except LockLost as lost:
        return "lost" if lost.rolled_back else "lost, not rolled back"
    except Error:  # The connection may have been cut during COMMIT.
        connection.close()
        return "unknown"
    return "committed"
