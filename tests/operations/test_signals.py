import asyncio
import logging
import time
from functools import partial

import pytest
from django.db import transaction
from prometheus_client import REGISTRY, generate_latest

from django_distlock import LockBusy, LockLost, distlock, force_release, held_locks, signals
from tests.docs.examples import run_examples
from tests.project.models import Account
from tests.support.holders import TTL
from tests.support.waiting import wait_until

SIGNALS = {getattr(signals, name): name.removeprefix("lock_") for name in signals.__all__}

pytestmark = pytest.mark.usefixtures("redis")


@pytest.fixture
def connect():
    receivers = []

    def connect_to_all(receiver):
        receivers.append(receiver)
        for signal in SIGNALS:
            signal.connect(receiver)

    yield connect_to_all
    for signal in SIGNALS:
        for receiver in receivers:
            signal.disconnect(receiver)


@pytest.fixture
def events(connect):
    events = []
    connect(lambda signal, sender, **details: events.append((SIGNALS[signal], details)))
    return events


def kinds(events):
    return [kind for kind, _details in events]


def cause_every_event(name):
    with distlock(name), pytest.raises(LockBusy):
        distlock(name, wait=0).acquire()
    lease = distlock(name).acquire()
    assert force_release(name)
    with pytest.raises(LockLost):
        lease.release()


EVERY_EVENT = ["acquired", "busy", "released", "acquired", "force_released", "lost"]


def test_each_event_has_its_arguments_and_its_log_record(events, caplog):
    caplog.set_level(logging.DEBUG, "django_distlock")
    cause_every_event("cart:%s\n\ud800")
    assert kinds(events) == EVERY_EVENT
    more = {"acquired": {"token", "waited"}, "busy": {"waited"}}
    for kind, details in events:
        assert details.keys() == {"name", "label", "kind", *more.get(kind, {"token", "held"})}
        assert (details["label"], details["kind"]) == ("cart", "exclusive")
    assert [record.lock for record in caplog.records] == [details for _kind, details in events]
    levels = [record.levelname for record in caplog.records]
    assert levels == ["DEBUG", "INFO", "DEBUG", "DEBUG", "WARNING", "WARNING"]
    assert all(r"'cart:%s\n\ud800'" in message for message in caplog.messages)


def test_times_cover_the_wait_and_the_hold(events):
    began = time.monotonic()
    with distlock("report") as lease, pytest.raises(LockBusy):
        distlock("report", wait=0.1).acquire()
    acquired, busy, released = (details for _kind, details in events)
    assert 0.09 < busy["waited"] < released["held"] < time.monotonic() - began
    assert acquired["token"] == released["token"] == lease.token


def test_labels(events):
    distlock("cart:{user}")(lambda user: None)(7)
    with distlock(Account(pk=1)), distlock("a:b", "c", label="pair"):
        pass
    labels = [details["label"] for kind, details in events if kind == "acquired"]
    assert labels == ["cart:{user}", "project.account", "pair", "pair"]


def test_reentry_is_silent_and_release_waits_for_the_commit(events, db):
    with transaction.atomic():
        with distlock("report"), distlock("report"):
            pass
        assert kinds(events) == ["acquired"]
    assert kinds(events) == ["acquired", "released"]


def test_a_loss_is_announced_once_and_before_the_holder_looks(events):
    lease = distlock("report", ttl=TTL).acquire()
    force_release("report")
    wait_until(lambda: "lost" in kinds(events))
    with pytest.raises(LockLost):
        lease.release()
    assert sorted(kinds(events)) == ["acquired", "force_released", "lost"]


def test_async_callers_send_them_too(events):
    async def work():
        async with distlock("report", shared=True):
            pass

    asyncio.run(work())
    assert [(kind, details["kind"]) for kind, details in events] == [
        ("acquired", "shared"),
        ("released", "shared"),
    ]


def fail(**details):
    raise RuntimeError("The metrics are down.")


async def fail_later(**details):
    fail()


@pytest.mark.parametrize("receiver", [fail, fail_later, partial(fail)])
def test_a_failing_receiver_breaks_no_lock(connect, caplog, receiver):
    connect(receiver)
    cause_every_event("report")
    assert held_locks() == []
    assert sum(record.levelname == "ERROR" for record in caplog.records) == len(EVERY_EVENT)
    assert "The metrics are down." in caplog.text


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_an_async_receiver_breaks_no_blocking_lock_on_an_event_loop(connect):
    async def work():
        with distlock("report") as lease:
            return lease.token

    connect(fail_later)
    assert asyncio.run(work())
    assert held_locks() == []


@pytest.fixture
def documented_metrics():
    example = run_examples("monitoring.md")
    yield
    for name in ("WAIT", "HOLD", "EVICTIONS"):
        REGISTRY.unregister(example[name])
    example.clear()  # Signals keep only weak references to their receivers.


def test_the_prometheus_example_of_the_manual(documented_metrics):
    cause_every_event("cart:7")
    assert {
        'distlock_wait_seconds_count{label="cart",outcome="acquired"} 2.0',
        'distlock_wait_seconds_count{label="cart",outcome="busy"} 1.0',
        'distlock_hold_seconds_count{label="cart",outcome="released"} 1.0',
        'distlock_hold_seconds_count{label="cart",outcome="lost"} 1.0',
        'distlock_force_releases_total{label="cart"} 1.0',
    } <= set(generate_latest().decode().splitlines())
