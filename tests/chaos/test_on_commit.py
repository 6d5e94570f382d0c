"""Senders die around their commits and the broker stops, yet each committed call works once."""

import os
import random
import signal
from collections import Counter
from contextlib import suppress

import pytest
from celery import Celery, signals
from django.db import transaction

from django_distlock.celery import UniqueTask, _outbox
from django_distlock.models import WaitingCall
from django_distlock.once import once
from tests.project.models import Account
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until
from tests.support.worker_groups import WorkerGroup

ORDER = 0  # Its balance. A receipt's is the key of its order.
DEATHS = ["before the commit", "after the commit", "while sending", "once it is sent", "never"]


@once("receipt:{order}")
def write_receipt(order):
    Account.objects.create(balance=order)


def make_app(broker):
    app = Celery(broker=broker, fixups=[])
    app.conf.task_publish_retry_policy = {"max_retries": 0}
    durable = {"acks_late": True, "reject_on_worker_lost": True, "unique_lease": 1}
    app.task(write_receipt, name="receipt", base=UniqueTask, shared=False, **durable)
    return app


def die(**kwargs):
    os.kill(os.getpid(), signal.SIGKILL)


def place_orders(broker, death, seed):
    _outbox._SENDERS_TIME = 0.2
    task, choices = make_app(broker).tasks["receipt"], random.Random(seed)
    for is_last in [False] * 5 + [True]:
        now = death if is_last else "never"
        with transaction.atomic():
            if now == "after the commit":
                transaction.on_commit(die)
            task.delay_on_commit(Account.objects.create(balance=ORDER).pk)
            if now == "before the commit":
                die()
            if now == "while sending":
                signals.before_task_publish.connect(die)
            if now == "once it is sent":
                signals.after_task_publish.connect(die)
            transaction.set_rollback(not is_last and choices.random() < 0.3)


@pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)
def test_each_committed_call_has_its_effect_once_and_no_other_has(database, redis, start, spawn):
    def send(seed, meanwhile=lambda: None):
        placed = Account.objects.count()
        senders = {death: spawn(place_orders, broker.url, death, seed) for death in DEATHS}
        wait_until(lambda: Account.objects.count() > placed + 5)
        meanwhile()
        senders.pop("never").result()  # A broker that is down is no error of the caller's.
        for sender in senders.values():
            with suppress(EOFError):  # It survives if it cannot send.
                sender.result()

    # The worker comes afterwards, since Celery's own can crash if its broker stops under it.
    broker = start(RedisServer())
    send(1, meanwhile=broker.stop)
    send(2)
    broker.start()  # Empty.
    worker = WorkerGroup(make_app, broker.url, processes=2, log=broker.folder / "worker.log")
    try:
        send(3)
        send(4, meanwhile=lambda: broker.client.delete("celery"))
        wait_until(lambda: not WaitingCall.waiting().exists())
        wait_until(lambda: not broker.client.exists("celery", "unacked"))
    finally:
        worker.kill()
    orders = Account.objects.filter(balance=ORDER).values_list("pk", flat=True)
    receipts = Account.objects.exclude(balance=ORDER).values_list("balance", flat=True)
    assert Counter(receipts) == Counter(orders)
    assert 60 < len(orders) < 4 * 6 * len(DEATHS)
