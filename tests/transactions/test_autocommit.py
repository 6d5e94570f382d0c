"""A write in autocommit is a commit, and is refused where a COMMIT would be."""

import asyncio
import threading
from contextlib import closing, nullcontext

import pytest
from asgiref.sync import ThreadSensitiveContext, async_to_sync, sync_to_async
from django.db import connection, connections, transaction
from django.db.models import Count, F, Window
from django.db.models.functions import Coalesce, Lower, Now, Rank, TruncDay
from django.http import HttpResponse
from django.urls import path

from django_distlock import LockError, LockLost, distlock, force_release
from django_distlock._lock.transactions.statements import is_work
from tests.project.models import Account, Article
from tests.support.holders import is_free
from tests.support.processes import pause
from tests.support.waiting import PATIENCE, wait_until
from tests.transactions.steps import ON_ONE, balance, loss_from, store

pytestmark = pytest.mark.oldest


def add_one(**options):
    with distlock("account", **options):
        store(balance() + 1)


def add_one_after_a_pause():
    with distlock("account", ttl=1):
        seen = balance()
        pause()
        store(seen + 1)


def test_a_paused_holder_overwrites_nothing(account, spawn):
    stale = spawn(add_one_after_a_pause)
    stale.wait_paused()
    for _ in range(5):
        add_one()
    stale.resume()
    assert loss_from(stale.result).rolled_back
    assert balance() == 5


@pytest.mark.parametrize(("names", "serves"), [(1, 0.1), (1000, 0.5)])
def test_one_answer_of_the_store_serves_for_a_while(account, clock, names, serves):
    def work():
        with distlock(f"name:{number}" for number in range(names)):
            clock.jump(1)
            store(1)
            force_release("name:0")
            clock.jump(serves - 0.01)
            store(2)
            clock.jump(0.02)
            store(3)

    assert not loss_from(work).rolled_back
    assert balance() == 2


def test_the_deadline_is_checked_for_every_write(account, clock):
    def work():
        with distlock("account", ttl=1, renew=False):
            clock.jump(0.99)
            store(1)
            clock.jump(0.01)
            store(2)

    assert not loss_from(work).rolled_back
    assert balance() == 1


def run(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)


def call_a_procedure():
    with connection.cursor() as cursor:
        cursor.callproc("pg_sleep", [0])


@ON_ONE
@pytest.mark.parametrize(
    "write",
    [
        lambda: run("SET lock_timeout = '1s'; UPDATE project_account SET balance = 1"),
        lambda: run("WITH a AS (UPDATE project_account SET balance = 1) SELECT 1"),
        lambda: run("SELECT pg_sleep(0)"),
        call_a_procedure,
    ],
)
def test_what_may_be_a_write_is_counted_and_refused(account, locks, write):
    def work():
        with distlock("account"):
            write()
            locks.lose("account")
            with pytest.raises(LockLost):
                write()
            balance()
            with transaction.atomic():
                pass

    assert not loss_from(work).rolled_back


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("/* app */ SELECT 1", False),
        ("-- it's a read\n(SELECT 'a; DELETE') UNION (SELECT \"update\")", False),
        ("SELECT a FROM t FOR NO KEY UPDATE; SELECT 2", False),
        ("WITH a AS (SELECT 1) SELECT * FROM a", False),
        ('UPDATE "django_distlock_fence" SET token = 1', False),
        ("SELECT 1 /* ' */; DELETE FROM t /* ' */", True),
        ("SELECT * INTO copy FROM t", True),
        ("SELECT \"count\"(1), nextval ('s')", True),
        ("EXPLAIN ANALYZE DELETE FROM t", True),
        ("SELECT $$'$$; TRUNCATE t; SELECT $$'$$", True),
        ("SET STATEMENT max_statement_time=1 FOR TRUNCATE t", True),
        ("SELECT 1 /*! INTO OUTFILE 'f' */", True),
        ("CALL pay()", True),
        ("SELECT audit.log(1)", True),
        ('SELECT "audit".log(1)', True),
        (b"SELECT 1", True),
    ],
)
@pytest.mark.parametrize("is_mysql", [False, True])
def test_telling_reads_from_writes(sql, is_mysql, expected):
    assert is_work(sql, is_mysql) is expected


def test_the_orms_reads_are_reads(database):
    rows = Article.objects.filter(title__icontains="a_b", extra__key=1, due__year__lt=2030)
    queries = []

    def note(execute, sql, *args):
        queries.append(sql)
        return execute(sql, *args)

    with connection.execute_wrapper(note):
        list(rows.annotate(day=TruncDay(Coalesce("due", Now())), n=Count("readers")))
        list(rows.annotate(rank=Window(Rank(), order_by=Lower("title"))).exclude(readers=F("pk")))
        rows.exists()
    assert [is_work(sql, connection.vendor == "mysql") for sql in queries[-3:]] == [False] * 3


def test_a_users_test_goes_on_after_a_refused_write(db, locks):
    account = Account.objects.create()

    def work():
        with distlock(account):
            locks.lose(account)
            account.balance = 1
            account.save()

    assert loss_from(work).rolled_back
    assert balance() == 0


@ON_ONE
def test_a_cancelled_call_cannot_write_after_its_block_has_ended(account):
    started, freed, outcome = threading.Event(), threading.Event(), []

    def write_late():
        started.set()
        freed.wait(PATIENCE)
        with closing(connections["default"]):
            outcome.append(loss_from(lambda: store(1)))

    async def view():
        async with distlock("account"):
            await sync_to_async(write_late, thread_sensitive=False)()

    async def disconnect():
        task = asyncio.create_task(view())
        await asyncio.to_thread(started.wait)
        task.cancel()
        await asyncio.to_thread(wait_until, lambda: is_free("account"))
        freed.set()
        await asyncio.wait([task])

    asyncio.run(disconnect())
    wait_until(lambda: outcome)
    assert balance() == 0


@ON_ONE
def test_writes_through_asyncio_run_are_counted_and_refused(account, clock):
    async def write(value):
        async with ThreadSensitiveContext():  # A new thread, with no earlier test's connection.
            try:
                await Account.objects.aupdate(balance=value)
            finally:
                await sync_to_async(connections.close_all)()

    def work():
        with distlock("account"):
            asyncio.run(write(1))
            clock.jump(30)
            asyncio.run(write(2))

    assert not loss_from(work).rolled_back
    assert balance() == 1


@ON_ONE
def test_so_are_those_that_a_view_under_asgi_makes_through_async_to_sync(account, clock):
    def view():
        with distlock("account"):
            clock.jump(30)
            async_to_sync(Account.objects.all().aupdate)(balance=1)

    assert loss_from(async_to_sync(sync_to_async(view))).rolled_back
    assert balance() == 0


def test_an_async_block_is_kept_for_the_transaction_around_it(account):
    async def deposit():
        async with distlock("account"):
            await Account.objects.aupdate(balance=1)

    with transaction.atomic():
        async_to_sync(deposit)()
        assert not is_free("account")
    assert is_free("account")


@ON_ONE
def test_a_reader_is_kept_and_an_upgrade_names_both_remedies(database):
    with transaction.atomic():
        with distlock("event", shared=True):
            pass
        assert not is_free("event")
        with pytest.raises(LockError, match=r"stronger lock first.*until_commit=False"):
            distlock("event").__enter__()


@pytest.mark.parametrize("database", ["mariadb"], indirect=True)
def test_a_row_lock_is_refused_in_an_old_snapshot(account):
    run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    with transaction.atomic(), pytest.raises(LockError, match="REPEATABLE READ"):
        distlock(account, refresh=True).__enter__()


def view(request):
    lock = distlock("first") if "locked" in request.GET else nullcontext()
    with lock, transaction.atomic() if "atomic" in request.GET else nullcontext():
        run(request.GET["sql"])
    with distlock("second", atomic=True, wait=0):
        force_release("second")
    return HttpResponse()


urlpatterns = [path("", view)]
INSERT = "INSERT INTO project_account (balance) VALUES (1)"


@ON_ONE
@pytest.mark.parametrize(
    ("query", "error"),
    [
        ({"sql": "/* app */ SELECT 1", "locked": 1}, "lock_lost"),
        ({"sql": "SELECT 1", "atomic": 1}, "lock_lost"),
        ({"sql": INSERT}, "partly_done"),
        ({"sql": INSERT, "atomic": 1}, "partly_done"),
    ],
)
def test_a_retry_is_invited_only_if_the_view_stored_nothing(
    database, client, settings, query, error
):
    settings.ROOT_URLCONF = __name__
    response = client.get("/", query)
    assert response.json()["error"] == error
    assert ("Retry-After" in response) == (error == "lock_lost")
