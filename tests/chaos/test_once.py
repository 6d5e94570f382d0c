"""Every worker is handed every key, while holders are paused and killed and Redis is wiped."""

import logging
import random
import time
from itertools import product

import pytest
from django.db import connection

from django_distlock import LockError, held_locks
from django_distlock.once import once
from tests.project.models import Account
from tests.support.processes import hear, pause, tell
from tests.support.waiting import wait_until

STEPS = ("begun", "written", "committing", "committed")
WORKERS = 4


def work():
    """Hears keys and a step to pause at. Tells each key's result, retrying as a sender would."""
    logging.disable(logging.WARNING)
    traps = set()

    def reach(step):
        if step in traps:
            traps.clear()
            pause()

    def commit(send=connection._commit):
        reach("committing")  # The record is written, and every check has passed.
        send()

    @once("effect:{key}")
    def apply(key):
        reach("begun")
        effect = Account.objects.create(balance=key)
        reach("written")
        return effect.pk

    def deliver(key):
        while True:
            try:
                result = apply(key)
            except LockError:
                continue
            reach("committed")
            return result

    connection._commit = commit
    while True:
        keys, step = hear()
        traps.add(step)
        tell({key: deliver(key) for key in keys})


def strike(victim, rivals, key, step, fault, redis):
    """The victim stops at the step, and goes on only once a rival has got as far as it can."""
    victim.tell(([key], step))
    victim.wait_paused()
    for rival in rivals:
        rival.tell(([key], None))
    if fault == "kill":
        victim.kill()
        return [rival.hear() for rival in rivals]
    if fault == "wipe":
        redis.client.flushall()
    if step == "committing":  # The rival takes the lock, and then waits in the database.
        wait_until(lambda: any(held.pid != victim.pid for held in held_locks()))
    else:
        wait_until(lambda: all(rival.has_news() for rival in rivals))
    victim.resume()
    return [worker.hear() for worker in (victim, *rivals)]


def stampede(workers, keys, redis):
    """All race through the same keys, and the faults fall wherever they happen to be."""
    choices = random.Random(1)
    for worker in workers:
        worker.tell((keys, None))
    while not all(worker.has_news() for worker in workers):
        stopped = choices.choice(workers)
        stopped.stop()
        redis.client.flushall()
        time.sleep(choices.uniform(0, 0.1))
        stopped.resume()
        time.sleep(choices.uniform(0, 0.1))
    return [worker.hear() for worker in workers]


@pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)
def test_each_keys_effect_is_stored_exactly_once(database, redis, settings, spawn):
    settings.DISTLOCK = {"TTL": 1}
    workers, answers = [spawn(work) for _ in range(WORKERS)], []
    for key, (step, fault) in enumerate(product(STEPS, ("pause", "wipe", "kill"))):
        victim, *rivals = workers
        answers += strike(victim, rivals, key, step, fault, redis)
        workers = [*rivals, spawn(work) if fault == "kill" else victim]
    answers += stampede(workers, range(60), redis)

    effects = list(Account.objects.order_by("balance").values_list("balance", "pk"))
    assert [key for key, _ in effects] == list(range(60))
    assert {pair for answer in answers for pair in answer.items()} == set(effects)
