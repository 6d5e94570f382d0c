"""Money moves by plain read-then-write while holders are stopped and Redis is flushed."""

import random
import time
import uuid
from collections import Counter
from contextlib import suppress

import pytest

from django_distlock import LockLost, distlock
from tests.project.models import Account, Transfer
from tests.support.processes import pause, tell

pytestmark = pytest.mark.slow

WORKERS, TRANSFERS = 4, 40


def make_transfers(seed, pks, atomic):
    choices, reported = random.Random(seed), []
    for _ in range(TRANSFERS):
        source, target = (Account(pk=pk) for pk in choices.sample(pks, 2))
        amount, identity = choices.randrange(1, 10**6), uuid.uuid4()
        stop_at = choices.randrange(24)
        with suppress(LockLost):
            with distlock(source, target, atomic=atomic, refresh=True, wait=None):
                # In key order, or a stale holder and its successor could deadlock on the rows.
                changes = sorted([(source, -amount), (target, amount)], key=lambda each: each[0].pk)
                for step, (account, change) in enumerate(changes):
                    if step == stop_at:
                        pause()
                    account.balance += change
                    account.save()
                Transfer.objects.create(id=identity, source=source, target=target, amount=amount)
            reported.append(identity)
    tell(reported)


def run_with_faults(spawn, redis, atomic):
    pks = [Account.objects.create().pk for _ in range(3)]
    working = [spawn(make_transfers, seed, pks, atomic) for seed in range(WORKERS)]
    reported, faults = [], 0
    while working:
        for worker in [each for each in working if each.has_news(timeout=0.005)]:
            news = worker.hear()
            if news == "pausing":
                worker.wait_stopped()
                redis.wipe()
                time.sleep(0.15)
                worker.resume()
                faults += 1
            else:
                reported += news
                working.remove(worker)
    assert faults >= 8
    expected = Counter()
    for transfer in Transfer.objects.all():
        expected[transfer.source_id] -= transfer.amount
        expected[transfer.target_id] += transfer.amount
    drift = [account.balance - expected[account.pk] for account in Account.objects.all()]
    return reported, drift


@pytest.mark.every_store
def test_every_reported_transfer_is_stored_once_and_nothing_else(database, spawn, redis):
    reported, drift = run_with_faults(spawn, redis, atomic=True)
    assert len(reported) > TRANSFERS
    assert sorted(reported) == sorted(Transfer.objects.values_list("pk", flat=True))
    assert drift == [0, 0, 0]


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_without_atomic_the_same_faults_lose_updates(database, spawn, redis):
    _, drift = run_with_faults(spawn, redis, atomic=False)
    assert drift != [0, 0, 0]
