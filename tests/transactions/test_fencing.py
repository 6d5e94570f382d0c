"""`atomic=True`: a stale holder loses no one's update."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import pytest
from django.db import connection, transaction

from django_distlock import LockError, LockLost, distlock, force_release
from django_distlock._leases import confirming
from django_distlock._lock.transactions import fence
from django_distlock.models import Fence
from tests.project.models import Account
from tests.support.holders import TTL, is_free
from tests.support.processes import pause, tell
from tests.transactions.steps import ON_ONE, ON_SERVERS, balance, loss_from, store

pytestmark = pytest.mark.oldest


def believe_redis_agrees():
    """Leave the fence as the only protection, as a pause just after the check would."""
    confirming.confirm = lambda *args: None


def add_and_pause(amount, where, *, outer=False, ttl=3600):
    believe_redis_agrees()

    def maybe_pause(place):
        if place == where:
            pause()

    stamp, commit = fence.stamp, connection._commit
    fence.stamp = lambda *args: (maybe_pause("before the stamp"), stamp(*args))[1]
    connection._commit = lambda: (maybe_pause("before the commit"), commit())
    with (
        suppress(LockLost),
        transaction.atomic() if outer else nullcontext(),
        distlock("account", atomic=True, ttl=ttl, wait=None),
    ):
        seen = balance()
        maybe_pause("after the read")
        store(seen + amount)
        maybe_pause("after the write")
        transaction.on_commit(lambda: tell(amount))
    tell(0)


FAULTS = {
    "wipe": lambda redis: redis.client.flushall(),
    "eviction": lambda redis: redis.client.delete(*redis.client.keys("*:holders:*")),
    "force-release": lambda redis: force_release("account"),
}


@ON_SERVERS
@pytest.mark.parametrize("fault", ["expiry", *FAULTS])
def test_the_successor_commits_and_the_stale_holder_does_not(account, spawn, redis, fault):
    stale = spawn(add_and_pause, 1, "after the read", ttl=TTL if fault == "expiry" else 3600)
    stale.wait_paused()
    FAULTS.get(fault, bool)(redis)
    assert spawn(add_and_pause, 10, "nowhere").hear() == 10
    stale.resume()
    assert (stale.hear(), balance()) == (0, 10)


@pytest.mark.parametrize("outer", [False, True], ids=["alone", "in a transaction"])
@pytest.mark.parametrize(
    "where", ["before the stamp", "after the read", "after the write", "before the commit"]
)
@pytest.mark.slow
@pytest.mark.every_store
def test_no_update_is_lost_wherever_the_holder_is_paused(account, spawn, redis, where, outer):
    stale = spawn(add_and_pause, 1, where, outer=outer)
    stale.wait_paused()
    redis.wipe()
    successor = spawn(add_and_pause, 10, "nowhere")
    successor.has_news(timeout=0.5)  # It finishes, or it waits in the database.
    stale.resume()
    assert successor.hear() == 10
    assert stale.hear() + 10 == balance()


@pytest.mark.every_store
def test_a_loss_is_rolled_back_and_says_so(account):
    def work():
        with distlock("account", atomic=True):
            store(1)
            force_release("account")

    assert loss_from(work).rolled_back
    assert balance() == 0


def test_a_loss_is_never_raised_after_the_commit(account):
    commit = connection._commit
    connection._commit = lambda: (commit(), force_release("account"))
    with distlock("account", atomic=True):
        store(1)
    assert balance() == 1


@pytest.mark.every_store
def test_the_body_runs_in_a_transaction_that_frees_the_lock_before_callbacks(account):
    seen = []
    with suppress(KeyError), distlock("account", atomic=True):
        store(1)
        raise KeyError
    with distlock("account", atomic=True, wait=0):
        store(2)
        transaction.set_rollback(True)
    assert balance() == 0
    with distlock("account", atomic=True, wait=0, until_commit=False):
        transaction.on_commit(lambda: seen.append(is_free("account")))
    assert seen == [True]


def test_a_loss_in_a_savepoint_leaves_the_outer_transaction_usable(account, clock):
    def work():
        with distlock("account", atomic=True) as lease:
            store(1)
            clock.jump(30)
            lease.check()

    with transaction.atomic():
        assert loss_from(work).rolled_back
        with distlock("account", atomic=True):
            store(balance() + 10)
    assert balance() == 10


def test_a_stamp_undone_by_a_savepoint_is_made_again(account):
    with transaction.atomic():
        with suppress(KeyError), transaction.atomic(), distlock("account", atomic=True):
            raise KeyError
        assert not Fence.objects.exists()
        with distlock("account", atomic=True) as lease:
            store(1)
    assert (balance(), Fence.objects.get().token) == (1, lease.token)


@pytest.mark.parametrize("ahead", [0, 3_600_000_000], ids=["same token", "clock stepped back"])
@pytest.mark.every_store
def test_a_holder_behind_the_stored_token_recovers(account, ahead):
    with distlock("account") as lease:
        stored = lease.token + ahead
        Fence.objects.create(digest=fence.digest_of("account"), token=stored, owner="another")
        with distlock("account", atomic=True):
            store(1)
    with distlock("account", atomic=True) as following:
        store(balance() + 1)
    assert following.token > lease.token > stored
    assert balance() == 2


def in_another_session(function):
    def run():
        function()
        connection.close()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(run).result()


@ON_SERVERS
@pytest.mark.parametrize("nested", [False, True])
def test_pruning_the_row_does_not_hide_a_successor(account, monkeypatch, nested):
    monkeypatch.setattr(confirming, "confirm", lambda *args: None)

    def overtake_and_prune():
        force_release("account")
        with distlock("account", atomic=True):
            store(10)
        Fence.objects.all().delete()

    def work():
        with distlock("account", atomic=True):
            seen = balance()
            in_another_session(overtake_and_prune)
            with distlock("account", atomic=True) if nested else nullcontext():
                store(seen + 1)

    assert loss_from(work).rolled_back
    assert balance() == 10


@ON_ONE
def test_using_picks_the_database(account, other_database):
    def work():
        with distlock("account", atomic=True, using="other"):
            Account.objects.using("other").create()
            store(1)
            force_release("account")

    assert not loss_from(work).rolled_back  # The write to the default database stands.
    assert (Fence.objects.count(), Fence.objects.using("other").count()) == (0, 1)
    assert not Account.objects.using("other").exists()


@pytest.mark.parametrize("database", ["mariadb"], indirect=True)
def test_an_open_repeatable_read_transaction_is_refused(account):
    with connection.cursor() as cursor:
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    with (
        transaction.atomic(),
        pytest.raises(LockError, match="REPEATABLE READ"),
        distlock("account", atomic=True),
    ):
        pass
    with distlock("account", atomic=True, wait=0):
        store(1)
    assert balance() == 1


@pytest.mark.parametrize("database", ["mariadb"], indirect=True)
def test_so_is_one_that_has_that_level_for_itself_alone(account):
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        balance()
        with pytest.raises(LockError, match="REPEATABLE READ"), distlock("account", atomic=True):
            pass
    with transaction.atomic(), distlock("account", atomic=True, wait=0):
        store(1)
    assert balance() == 1


@ON_ONE
def test_a_serialization_failure_on_the_fence_is_a_loss(account):
    def overtake():
        force_release("account")
        with distlock("account", atomic=True):
            pass

    def work():
        with distlock("account", atomic=True):
            balance()
            in_another_session(overtake)

    with connection.cursor() as cursor:
        cursor.execute("SET default_transaction_isolation = 'repeatable read'")
    assert loss_from(work).rolled_back


def add_on_deferred_sqlite(pk):
    connection.settings_dict["OPTIONS"]["transaction_mode"] = "DEFERRED"
    for _ in range(50):
        with distlock(account := Account(pk=pk), atomic=True, refresh=True):
            account.balance += 1
            account.save()


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_unrelated_locks_do_not_break_a_deferred_sqlite_transaction(database, spawn):
    children = [spawn(add_on_deferred_sqlite, Account.objects.create().pk) for _ in range(3)]
    for child in children:
        child.result()
    assert [each.balance for each in Account.objects.all()] == [50] * 3


def test_no_names_is_a_plain_transaction(account):
    with distlock([], atomic=True):
        assert connection.in_atomic_block
    assert not Fence.objects.exists()


@ON_ONE
def test_a_loss_also_stops_the_blocks_writes_to_another_open_transaction(
    account, other_database, clock
):
    def work():
        lock = distlock("account", atomic=True)
        with transaction.atomic("other"), suppress(LockLost), lock:
            Account.objects.using("other").create()
            clock.jump(30)

    assert loss_from(work).rolled_back
    assert not Account.objects.using("other").exists()


@pytest.mark.every_store
def test_a_force_released_holder_is_rolled_back_though_nobody_followed_it(account):
    def work():
        with distlock("account", atomic=True):
            store(1)
            force_release("account")

    assert loss_from(work).rolled_back
    assert balance() == 0


@ON_ONE
def test_so_is_one_released_during_a_slow_confirmation(account, monkeypatch):
    def confirm_slowly(*args, confirm=fence.confirm):
        time.sleep(0.1)
        force_release("account")
        return confirm(*args)

    def work():
        with distlock("account", atomic=True):
            store(1)

    with distlock("account", atomic=True):  # Loads the scripts, so that none is sent again later.
        pass
    monkeypatch.setattr(fence, "confirm", confirm_slowly)
    assert loss_from(work).rolled_back
    assert balance() == 0


@ON_ONE
def test_an_answer_for_one_commit_does_not_serve_the_next(account):
    def work():
        with distlock("outer"):
            with distlock("account", atomic=True):
                store(1)
            with transaction.atomic():
                store(2)
                force_release("outer")

    loss_from(work)
    assert balance() == 1


@ON_ONE
@pytest.mark.parametrize("outer", [nullcontext, transaction.atomic])
def test_the_callers_commit_stays_as_durable_as_it_was_set(account, outer):
    with outer(), connection.cursor() as cursor:
        cursor.execute("SET synchronous_commit = remote_apply")
        with distlock("account", atomic=True):
            cursor.execute("SHOW synchronous_commit")
            assert cursor.fetchone() == ("remote_apply",)
