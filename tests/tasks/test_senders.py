"""What a sender stores, on each database. No worker runs, and the broker is in memory."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from celery import Celery
from django.core import checks
from django.db import connection, connections, transaction
from django.test.utils import CaptureQueriesContext
from kombu import Exchange, Queue

from django_distlock import held_locks
from django_distlock.celery import UniqueTask, _backlog
from django_distlock.celery._sweep import waker_for
from django_distlock.models import WaitingCall
from django_distlock.testing import fake_locks
from tests.support.databases import use_database

pytestmark = pytest.mark.oldest
on_servers = pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)


def example(key, note=""):
    pass


@pytest.fixture
def define():
    app = Celery(broker="memory://", set_as_current=False, fixups=[])

    def define(function=example, **options):
        options = {"name": "f", "base": UniqueTask, "unique_on": "key"} | options
        return app.task(shared=False, lazy=False, **options)(function)

    with fake_locks():
        yield define
    _backlog.disconnect()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": "10 a second"}, 'such as "10/s"'),
        ({"rate": 10}, 'such as "10/s"'),
        ({"rate_on": "key"}, "rate_on needs rate"),
        ({"rate": "1/s", "rate_on": "other"}, "no such argument"),
        ({"rate": "1/s", "rate_group": ""}, "rate_group must be"),
        ({"debounce": -1}, "debounce cannot be negative"),
        ({"debounce": 5, "debounce_max": 4}, "debounce_max must be from 5"),
        ({"debounce_max": 4}, "debounce_max needs debounce"),
        ({"debounce": 5, "on_duplicate": "queue"}, "no on_duplicate"),
    ],
)
def test_bad_pacing_fails_at_definition(define, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        define(**options)


def test_callers_at_once_join_one_burst(database, define):
    def send(number):
        try:
            return task.delay("a", number).id
        finally:
            connections.close_all()

    task = define(debounce=60, debounce_max=90)
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(send, range(40)))) == 1
    row = WaitingCall.objects.get()
    assert 60 <= round(row.wake_after - row.since, 2) <= 90


@on_servers
def test_a_join_is_outside_the_callers_transaction(database, define):
    task = define(debounce=60)
    with transaction.atomic(), ThreadPoolExecutor(1) as thread:
        first = task.delay("a", 1)
        assert thread.submit(task.delay, "a", 2).result(10).id == first.id
        thread.submit(connections.close_all)
        transaction.set_rollback(True)
    assert WaitingCall.objects.get().call == "('a', 2)"


def test_eager_calls_store_nothing(database, define):
    def note(key):
        ran.append(key)

    ran = []
    task = define(note, debounce=60, rate="2/0.05s")
    task.app.conf.task_always_eager = True
    with transaction.atomic():
        task.delay_on_commit("last")
        for key in "abc":
            task.delay(key)
    assert (ran, WaitingCall.objects.count()) == ([*"abc", "last"], 0)


def test_a_test_case_sees_one_callback(db, define, django_capture_on_commit_callbacks):
    task = define(queue="captured")
    with django_capture_on_commit_callbacks(execute=True) as callbacks:
        task.delay_on_commit("a")
    with task.app.connection() as broker, broker.SimpleQueue("captured") as queue:
        assert (len(callbacks), queue.get_nowait().payload[0]) == (1, ["a"])


@pytest.mark.parametrize(
    "options",
    [
        {"queue": Queue("odd", Exchange("odd"), "odd")},
        {"exchange": Exchange("odd"), "routing_key": "odd"},
        {"queue": Queue("odd", Exchange("odd"), "odd"), "serializer": "pickle"},
    ],
    ids=["queue", "exchange", "a serializer that only workers accept"],
)
def test_it_takes_what_apply_async_takes(transactional_db, define, options):
    task = define()
    task.app.conf.task_create_missing_queues = False
    with task.app.connection() as broker, broker.SimpleQueue("odd") as queue:
        task.apply_async_on_commit(["a"], **options)
        message = queue.get_nowait()
        assert message.headers["argsrepr"] == "['a']"
        message.ack()


def test_another_broker_is_refused_and_a_mocked_one_gets_nothing_stored(db, define):
    task = define()
    for option in ("connection", "producer"):
        with pytest.raises(TypeError, match=f"no {option}="):
            task.apply_async_on_commit(["a"], **{option: task.app.connection()})
    with mock.patch.object(task.app, "send_task") as send_task:
        task.delay_on_commit("a")
    assert (send_task.call_count, WaitingCall.objects.count()) == (1, 0)


@pytest.mark.parametrize(("scoped", "rates"), [(True, 2), (False, 1)])
def test_tenants_may_share_a_rate(define, settings, scoped, rates):
    task = define(rate="5/h", rate_scoped=scoped)
    for tenant in ("acme", "globex"):
        settings.DISTLOCK = {"SCOPE": lambda tenant=tenant: tenant}
        task("a")
    assert len(held_locks()) == rates


class CallsInOther:
    def db_for_write(self, model, **hints):
        return "other" if model is WaitingCall else None


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_a_table_in_another_database_is_reported_and_follows_the_commit(define, settings):
    task, settings.DATABASE_ROUTERS = define(), [CallsInOther()]
    assert "distlock.W009" in [each.id for each in checks.run_checks(tags=["distlock"])]
    for is_undone in (True, False):
        with transaction.atomic():
            task.delay_on_commit("a", is_undone)
            transaction.set_rollback(is_undone)
    assert WaitingCall.waiting().get().call == "('a', False)"


def test_bursts_of_two_accounts_cost_the_same_queries_however_long(database, define):
    def queries(count):
        WaitingCall.objects.all().delete()
        fields = {"line": "task-limit:f:", "limit": 3, "wakings": 1, "wake_after": 1e12}
        WaitingCall.objects.bulk_create(
            WaitingCall(key=str(n), task_id=str(n), run=f"task:f:{n // 30 % 2}", **fields)
            for n in range(count)
        )
        with CaptureQueriesContext(connection) as made:
            woken = [call.task_id for call in waker._with_room("task-limit:f:")]
        assert woken == ["0", "30"]
        return len(made)

    waker = waker_for(define().app, lease=1)
    assert queries(1000) == queries(100)


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_worker_does_not_fill_djangos_pool(database, define, monkeypatch):
    kept = _backlog.runtime().part(_backlog.KeptConnections)
    monkeypatch.setattr(kept, "is_on", True)
    with use_database(database.settings | {"OPTIONS": {"pool": True}}):
        assert not _backlog.knows("key")
        assert "default" not in connection._connection_pools
