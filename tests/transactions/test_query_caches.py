"""Beside the real django-cachalot and django-cacheops, each in a process of its own."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.db import connection, transaction

from django_distlock import LockLost, distlock, force_release
from django_distlock.models import OnceRecord
from django_distlock.once import once
from tests.project.models import Account, Job
from tests.support.stale_reads import QUERY_CACHES, StaleReads
from tests.transactions.steps import ON_ONE, balance

pytestmark = pytest.mark.oldest


@pytest.fixture(params=QUERY_CACHES)
def start_cached(request, spawn, shared_redis, account):
    shared_redis.client.flushall()
    stale = StaleReads(request.param, shared_redis.url.removesuffix("0") + "5")
    return lambda function: spawn(with_query_cache, stale, function)


def with_query_cache(stale, function):
    with stale.in_use():
        return function()


def behind_the_cache(sql):
    """As when a reader has put the old row back after a writer's invalidation."""
    connection.connection.cursor().execute(sql)


def add_one_25_times():
    account = Account.objects.get()
    for _ in range(25):
        with distlock(account, atomic=True, refresh=True, wait=None):
            account.balance += 1
            account.save()
        account.refresh_from_db()


@pytest.mark.slow
def test_four_processes_that_read_between_turns_lose_nothing(start_cached):
    for child in [start_cached(add_one_25_times) for _ in range(4)]:
        child.result(timeout=120)
    assert balance() == 100


def read_in_each_kind_of_block():
    account, seen = Account.objects.get(), {}
    account.refresh_from_db()
    Account.objects.filter(balance=0).count()
    behind_the_cache("UPDATE project_account SET balance = 7")
    blocks = {
        "plain": distlock("account"),
        "shared": distlock("account", shared=True),
        "one at a time": distlock("account", limit=1),
        "fenced": distlock("account", atomic=True),
        "refresh": distlock(account, refresh=True),
    }
    for kind, block in blocks.items():
        with transaction.atomic(), block:
            seen[kind] = balance(), Account.objects.filter(balance=0).count()
    return seen, account.balance, balance()


@ON_ONE
def test_no_read_in_a_block_is_cached_and_those_outside_still_are(start_cached):
    seen, refreshed, outside = start_cached(read_in_each_kind_of_block).result()
    assert seen == dict.fromkeys(["plain", "shared", "one at a time", "fenced", "refresh"], (7, 0))
    assert (refreshed, outside) == (7, 0)


def deposit_before_the_invalidation():
    def deposit():
        with distlock("account"):
            account = Account.objects.get()
            account.balance += 1
            account.save()

    balance()
    with transaction.atomic():
        # The lock is free by then, and the cache has not heard of the commit.
        connection.run_on_commit.insert(0, (set(), lambda: in_a_thread(deposit), False))
        deposit()


def in_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@ON_ONE
def test_a_successor_that_enters_before_the_invalidation_reads_the_commit(start_cached):
    start_cached(deposit_before_the_invalidation).result()
    assert balance() == 2


def add_four_after_a_refused_commit():
    with suppress(LockLost), transaction.atomic(), distlock("account"):
        Account.objects.get().save()
        force_release("account")
    for _ in range(4):
        account = in_a_thread(Account.objects.get)  # It relies on this thread's invalidations.
        account.balance += 1
        account.save()
    return balance()


def test_a_refused_commit_leaves_the_cache_working(start_cached):
    assert (start_cached(add_four_after_a_refused_commit).result(), balance()) == (4, 4)


def run_again_after_the_record_expires():
    runs = []
    job = once("job:{number}")(lambda number: runs.append(number))
    job(1), job(1)
    behind_the_cache(f"UPDATE {OnceRecord._meta.db_table} SET expires_at = now()")
    job(1)
    return runs


@ON_ONE
def test_an_expired_once_record_is_not_replayed(start_cached):
    assert start_cached(run_again_after_the_record_expires).result() == [1, 1]


def find_a_new_job():
    def first():
        with distlock.first_free(Job.objects.all()) as job:
            return job and job.state

    before = first()
    behind_the_cache("INSERT INTO project_job (state, runs) VALUES ('new', 0)")
    return before, first()


@ON_ONE
def test_first_free_sees_new_rows(start_cached):
    assert start_cached(find_a_new_job).result() == (None, "new")


def invalidate_all_under_a_lock():
    from cacheops import invalidate_all

    with distlock("account") as lease:
        balance()
        invalidate_all()
        return distlock("account").locked(), lease.lost


@ON_ONE
def test_emptying_cacheops_frees_no_lock(account, spawn, redis):
    child = spawn(with_query_cache, StaleReads("cacheops", redis.url), invalidate_all_under_a_lock)
    assert child.result() == (True, False)


def check_and_lock_after_a_rename(stale):
    import cachalot.monkey_patch
    import cacheops.transaction

    del cachalot.monkey_patch._get_table_cache_keys, cacheops.transaction.TransactionState.is_dirty
    with stale.in_use(), distlock("account"), pytest.raises(SystemCheckError) as caught:
        call_command("check", tags=["distlock"])
    return str(caught.value)


@pytest.mark.parametrize("library", QUERY_CACHES)
def test_a_patch_whose_target_has_moved_is_reported(spawn, redis, library):
    report = spawn(check_and_lock_after_a_rename, StaleReads(library, redis.url)).result()
    assert f"(distlock.E008) {library}." in report
