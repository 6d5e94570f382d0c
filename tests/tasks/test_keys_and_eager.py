"""What makes calls twins, the options' errors, and calls that reach no worker."""

import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from celery import Celery, Task
from kombu.utils import json as wire_json

from django_distlock import LockBusy, LockError, LockUnavailable, distlock, held_locks
from django_distlock.celery import UniqueTask, UniqueTaskMixin
from tests.support.servers import RedisServer

pytestmark = pytest.mark.oldest


def example(x, y=2, **more):
    pass


@pytest.fixture
def define(redis):
    app = Celery(broker="memory://", set_as_current=False, fixups=[])

    def define(function=example, **options):
        options = {"name": "f", "base": UniqueTask} | options
        return app.task(shared=False, lazy=False, **options)(function)

    return define


def test_spellings_of_one_call(define):
    f = define()
    first = f.delay(1)
    assert {f.delay(x=1).id, f.delay(1, 2).id, f.delay(y=2, x=1).id} == {first.id}
    others = [f.delay("1"), f.delay(True), f.delay(1, 3), f.delay(1, z=0), f.delay([1])]
    assert not any(other.duplicate for other in others)


@pytest.mark.parametrize(
    ("unique_on", "twins"),
    [("x", [True, False]), (["x"], [True, False]), (["y"], [False, True]), ([], [True, True])],
)
def test_unique_on(define, unique_on, twins):
    f = define(unique_on=unique_on)
    f.delay(1, 2)
    assert [f.delay(1, 9).duplicate, f.delay(9, 2).duplicate] == twins


def test_the_key_is_the_same_on_both_sides_of_the_wire_and_in_every_release(define):
    value = {
        "id": uuid.UUID(int=1),
        2: (Decimal("1.50"), {"b": 1, "a": None}),
        "at": datetime(2026, 1, 1, tzinfo=UTC),
    }
    f = define()
    f.delay(value)
    assert f.delay(wire_json.loads(wire_json.dumps(dict(reversed(value.items()))))).duplicate
    assert [held.name for held in held_locks()] == [
        "task:f:675043f624fea8d38396bdb3921cd226:queued"
    ]


def test_the_header(define, monkeypatch):
    f, sent = define(), {}
    send_task = f.app.send_task
    monkeypatch.setattr(f.app, "send_task", lambda *a, **k: (sent.update(k), send_task(*a, **k))[1])
    f.delay(1)
    assert sent["headers"].keys() == {"distlock_key", "distlock_sent"}
    assert sent["headers"]["distlock_key"] == held_locks()[0].name.split(":")[2]


def test_a_claim_shows_the_call_shortened_and_as_it_was_masked(define):
    class Masking(Task):
        def apply_async(self, *args, **options):
            return super().apply_async(*args, argsrepr="(***)", **options)

    class MaskedAndUnique(UniqueTaskMixin, Masking):
        pass

    define(base=MaskedAndUnique).delay("secret", y="z" * 500)
    (claim,) = held_locks()
    assert (claim.call[:16], len(claim.call), claim.call[-1]) == ("(***) {'y': 'zzz", 200, "…")


def test_unique_key_can_be_overridden_on_any_base(define):
    class Caseless(UniqueTaskMixin, Task):
        def unique_key(self, args, kwargs):
            return args[0].lower()

    f = define(base=Caseless)
    assert [f.delay(text).duplicate for text in ("A", "a", "b")] == [False, True, False]


@pytest.mark.parametrize("value", [object(), {1, 2}, {(1, 2): 3}], ids=["object", "set", "key"])
def test_an_argument_with_no_stable_form_is_named(define, value):
    with pytest.raises(TypeError, match="'x' of f has no stable form"):
        define(serializer="pickle").delay(value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unique_on": ["oder_id"]}, r"'oder_id', but f\(order_id\) has no such"),
        ({"unique_until": "done"}, "unique_until must be one of"),
        ({"on_duplicate": "drop"}, "on_duplicate must be one of"),
        ({"unique_lease": 0}, "unique_lease"),
        ({"unique_queue_ttl": -1}, "unique_queue_ttl"),
    ],
)
def test_bad_options_fail_at_definition(define, options, message):
    def send_receipt(order_id):
        pass

    with pytest.raises(ValueError, match=message):
        define(send_receipt, **options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"concurrency": 0}, ValueError, "concurrency must be .* from 1 to 1,000,000, not 0"),
        ({"concurrency": True}, TypeError, "concurrency must be a function or a whole number"),
        ({"concurrency": "3"}, TypeError, "not '3'"),
        ({"concurrency": 1.5}, TypeError, "not 1.5"),
        ({"concurrency": lambda: 1}, TypeError, r"must take the arguments of f\(team_id\)"),
        ({"concurrency": 1, "concurrency_on": "team"}, ValueError, "concurrency_on names 'team'"),
        ({"concurrency": 1, "concurrency_on": 7}, TypeError, "concurrency_on must be a list"),
        ({"concurrency": 1, "concurrency_group": ""}, ValueError, "concurrency_group must be 1"),
        ({"concurrency": 1, "concurrency_group": 7}, TypeError, "concurrency_group must be text"),
        ({"concurrency_on": "team_id"}, ValueError, "concurrency_on needs concurrency"),
        ({"concurrency_group": "g"}, ValueError, "concurrency_group needs concurrency"),
        ({"unique_cooldown": -1}, ValueError, "unique_cooldown cannot be negative"),
        ({"unique_cooldown": "60"}, TypeError, "unique_cooldown must be seconds"),
    ],
)
def test_bad_limits_fail_at_definition(define, options, error, message):
    def export(team_id):
        pass

    with pytest.raises(error, match=message):
        define(export, **options)


def test_a_limits_key_with_no_stable_form_is_named_before_sending(define):
    f = define(unique_on=[], concurrency=1, concurrency_on="x", serializer="pickle")
    with pytest.raises(TypeError, match=r"'x' of f has no stable form.*concurrency_on"):
        f.delay(object())
    assert held_locks() == []


def test_an_eager_call_takes_a_place_and_starts_no_cooldown(define):
    def export(team, report, nested=False):
        if nested:
            with ThreadPoolExecutor(1) as thread:
                rivals = [thread.submit(f.delay, each, 2).result() for each in ("red", "blue")]
            return [type(each.result) for each in rivals], f.delay(team, 3).state

    f = define(export, concurrency=1, concurrency_on="team", unique_cooldown=600)
    f.app.conf.task_always_eager = True
    for _ in range(2):
        assert f.delay("red", 1, True).result == ([LockBusy, type(None)], "SUCCESS")
    assert held_locks() == []


@pytest.mark.slow
def test_a_script_needs_no_django_setup(redis):
    program = (
        f"from django.conf import settings; settings.configure(CACHES={redis.caches()!r});"
        "from celery import Celery; from django_distlock.celery import UniqueTask;"
        "app = Celery(broker='memory://', fixups=[])\n"
        "@app.task(base=UniqueTask)\n"
        "def f(x): return x\n"
        "assert (f.delay(1).duplicate, f.delay(1).duplicate, f(2)) == (False, True, 2)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("call", ["__call__", "delay"])
def test_direct_and_eager_calls_take_the_lease(define, call):
    seen = []

    def body(self, x):
        seen.extend(held.name for held in held_locks() if held.token == self.lease.token)

    f = define(body, bind=True)
    f.app.conf.update(task_always_eager=True, task_eager_propagates=True)
    getattr(f, call)(1)
    (name,) = seen
    other = distlock(name, wait=0).acquire()
    with pytest.raises(LockBusy):
        getattr(f, call)(1)
    other.release()
    with pytest.raises(LockError, match="only while it runs"):
        _ = f.lease


def test_an_eager_retry(define):
    def body(self, x):
        if not self.request.retries:
            raise self.retry()
        return self.request.retries

    assert define(body, bind=True).apply([1]).get() == 1


def test_a_send_during_a_direct_call_is_no_duplicate(define):
    def body(self, x):
        return self.delay(x).duplicate

    assert define(body, bind=True)(1) is False


@pytest.mark.slow
def test_the_rest_imports_without_celery():
    program = (
        "import sys; sys.modules['celery'] = sys.modules['kombu'] = None;"
        "import django; django.setup();"
        "import django_distlock.cache, django_distlock.middleware, django_distlock.inventory.ledger"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_full_server_takes_no_claim(define, start, settings):
    settings.CACHES = start(RedisServer("--maxmemory", 1)).caches()
    with pytest.raises(LockUnavailable, match="maxmemory"):
        define().delay(1)
