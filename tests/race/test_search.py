"""The search, the story and the refusals, on Django's own test database in memory."""

import asyncio
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import freezegun
import pytest
from django.db import connection, connections, transaction

from django_distlock import LockBusy, distlock, force_release, held_locks
from django_distlock.testing import RaceError, race
from tests.project.models import Account
from tests.race.helpers import balances, deposit, every_deposit_counts, steps, story

pytestmark = [pytest.mark.oldest, pytest.mark.usefixtures("account")]


@pytest.fixture
def account(transactional_db):
    return Account.objects.create(pk=1)


def anything(results):
    pass


def read():
    return Account.objects.count()


@pytest.mark.parametrize(
    ("switches", "count"), [(0, 2), (1, 6), (2, 14), (3, 18), (4, 20), (9, 20)]
)
def test_each_order_is_tried_once_with_the_fewest_switches_first(switches, count):
    order, orders = [], []

    def thrice(letter):
        for _ in range(3):
            read()
            order.append(letter)
        return letter

    def check(results):
        assert results == ["A", "B"]
        orders.append("".join(order))

    callers = (lambda: thrice("A")), (lambda: thrice("B"))
    assert race(*callers, check=check, reset=order.clear, switches=switches) == count
    assert len(orders) == len(set(orders)) == count
    changes = [each.count("AB") + each.count("BA") for each in orders]
    assert changes == sorted(changes)
    assert order == []


def test_a_search_that_is_cut_short_does_not_pass():
    assert race(read, read, check=anything, max_orders=2) == 2
    with pytest.raises(RaceError, match="Raise max_orders"):
        race(read, read, check=anything, max_orders=1)


def test_the_story(monkeypatch):
    def check(results):
        if balances() != [20]:
            pytest.fail("A deposit is missing.")

    monkeypatch.chdir(Path(__file__).parent)
    first = deposit.__code__.co_firstlineno
    select = f"SELECT id, balance FROM project_account WHERE id = %s  [helpers.py:{first + 1}]"
    update = f"UPDATE project_account SET balance = %s WHERE id = %s  [helpers.py:{first + 3}]"
    assert story(deposit, deposit, check=check).splitlines() == [
        "The check failed with Failed: A deposit is missing.",
        "",
        f"  1. A  {select}",
        f"  2. B  {select}",
        f"  3. B  {update}",
        f"  4. A  {update}",
        "",
        'To replay it, add order="A1 B2 A1".',
    ]
    assert race(deposit, deposit, check=check, order="B2 A2") == 1


def test_the_story_has_no_generated_ids():
    def own_lock():
        with distlock(f"order:{uuid.uuid4()}"), suppress(KeyError), transaction.atomic():
            connection.cursor().execute(f"SELECT {time.time_ns()}, '{uuid.uuid4()}'")
            with transaction.atomic():
                raise KeyError
        deposit()

    assert len({story(own_lock, own_lock, check=every_deposit_counts) for _ in range(3)}) == 1


def test_a_cache_that_fills_changes_no_story():
    warm = cache(read)

    def cached():
        warm()
        deposit()

    assert steps(story(cached, cached, check=every_deposit_counts)).count("SELECT") == 2


def test_callers_that_never_repeat_themselves_are_refused():
    calls = []

    def growing():
        calls.append(1)
        for _ in range(len(calls) % 7 + 1):
            read()

    with pytest.raises(RaceError, match="do not repeat their steps"):
        race(growing, growing, check=anything)


def test_a_missing_reset_is_not_blamed_on_an_order():
    sent = []

    def send():
        sent.append(read())

    with pytest.raises(RaceError, match="put it back in reset="):
        race(send, send, check=lambda results: len(sent) == 2)


def test_each_order_starts_with_no_locks_and_leaves_none(locks):
    def detach():
        with suppress(LockBusy):
            return distlock("export", wait=0).acquire().detach(ttl=60)

    def check(handles):
        assert (len(held_locks()), handles.count(None)) == (1, 1)

    race(detach, detach, check=check)
    assert held_locks() == []
    locks.assert_locked("export")


def test_a_force_release_is_a_step():
    def work():
        with distlock("a"):
            deposit()

    told = story(work, lambda: force_release("a"), check=anything)
    assert told.startswith("Caller A raised LockLost")
    assert "B  force-releases the lock a" in told


def test_a_stopped_clock_stops_nothing():
    with freezegun.freeze_time("2030-01-01"):
        story(deposit, deposit, check=every_deposit_counts)


def test_nothing_is_left_running_or_patched():
    before, start = set(threading.enumerate()), threading.Thread.start

    def nest(outer, inner):
        with distlock(outer), distlock(inner):
            deposit()

    story(lambda: nest("a", "b"), lambda: nest("b", "a"), check=anything)
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()
    assert threading.Thread.start is start


def test_a_caller_that_starts_a_thread_is_refused():
    def starts():
        with suppress(Exception):
            threading.Thread(target=deposit).start()

    with pytest.raises(RaceError, match=r"starts a thread at .*test_search.py"):
        race(starts, read, check=anything)


@pytest.mark.parametrize("work", [deposit, lambda: distlock("a").locked()])
def test_work_on_a_thread_that_was_there_before_is_refused(work):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(read).result()
        with pytest.raises(RaceError, match="from another thread"):
            race(lambda: pool.submit(work).exception(), read, check=anything)
        pool.submit(connections.close_all).result()
    assert balances() == [0]


def test_async_callers_are_refused():
    async def lock():
        async with distlock("a"):
            pass

    with pytest.raises(RaceError, match="Caller A is async"):
        race(lock, read, check=anything)
    with pytest.raises(RaceError, match="a lock from another thread or a task"):
        race(lambda: asyncio.run(lock()), read, check=anything)


def spin():
    with transaction.atomic():
        deposit()
        while True:
            time.sleep(0.001)


def poll():
    while balances() != [10]:
        pass


@pytest.mark.parametrize("endless", [spin, poll])
def test_a_caller_that_never_returns_is_refused(endless):
    with pytest.raises(RaceError, match="never returns"):
        race(endless, deposit, check=anything, timeout=0.3)
    assert balances() == [0]


@pytest.mark.slow
def test_a_caller_that_wakes_after_its_race_writes_nothing():
    wake, threads = threading.Event(), []

    def late():
        threads.append(threading.current_thread())
        with suppress(BaseException):
            wake.wait()
        deposit()

    with pytest.raises(RaceError, match=r"caller A at .*test_search.py"):
        race(late, read, check=anything, timeout=0.3)
    wake.set()
    threads[0].join()
    assert balances() == [0]


def test_a_transaction_that_a_caller_leaves_open_is_rolled_back():
    def forgetful():
        transaction.set_autocommit(False)
        deposit()

    race(forgetful, forgetful, check=lambda results: balances() == [0])


@pytest.mark.parametrize("idle", [lambda: deposit, lambda: Account.objects.all()])
def test_a_caller_that_does_nothing_proves_nothing(idle):
    with pytest.raises(RaceError, match="Caller B used no database"):
        race(deposit, idle, check=anything)


@pytest.mark.parametrize("found", [lambda rows: rows, lambda rows: rows.count()])
def test_a_check_that_returns_something_false_fails(found):
    story(deposit, deposit, check=lambda results: found(Account.objects.filter(balance=20)))


def test_a_check_that_would_never_run_is_refused():
    with pytest.raises(TypeError, match="plain function"):
        race(deposit, deposit, check=lambda results: (each for each in results))


def test_it_needs_real_commits():
    with transaction.atomic(), pytest.raises(RaceError, match="needs real commits"):
        race(read, read, check=anything)
    assert connection.is_in_memory_db()


@pytest.mark.parametrize(
    ("callers", "options", "error", "message"),
    [
        ([read], {}, TypeError, "2 to 26 callers"),
        ([read, None], {}, TypeError, "lambda"),
        ([read, read], {"switches": -1}, ValueError, "switches must be"),
        ([read, read], {"switches": 0, "pauses": True}, ValueError, "switches must be"),
        ([read, read], {"order": "A1 C1"}, ValueError, "what a failure gave"),
        ([read, read], {"order": ""}, ValueError, "what a failure gave"),
        ([read, read], {"order": "A2"}, RaceError, "order= does not fit"),
        ([read, read], {"order": "A1 B2"}, RaceError, "order= does not fit"),
    ],
)
def test_bad_arguments(callers, options, error, message):
    with pytest.raises(error, match=message):
        race(*callers, check=anything, **options)
