import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_distlock import LockDeadlock, LockError, distlock, force_release, held_locks
from django_distlock.signals import lock_acquired
from tests.project.models import Account
from tests.support.holders import pass_through, wait_for_waiters
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.oldest


@pytest.mark.parametrize("option", ["renew", "scoped", "atomic", "refresh", "shared"])
def test_none_is_no_flag(option):
    with pytest.raises(TypeError, match=f"{option} must be True or False"):
        distlock("job", **{option: None})


def test_nor_is_it_for_force_release():
    with pytest.raises(TypeError, match="scoped must be"):
        force_release("job", scoped=None)


def test_a_lock_on_an_exit_stack_is_placed_at_the_users_line():
    async def enter():
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(distlock("job"))
            assert held_locks()[0].site == f"{__file__}:{inspect.currentframe().f_lineno - 1}"

    asyncio.run(enter())
    with ExitStack() as stack:
        stack.enter_context(distlock("job"))
        assert held_locks()[0].site == f"{__file__}:{inspect.currentframe().f_lineno - 1}"


def test_a_receiver_runs_though_waiters_fill_the_loops_executor():
    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        first = distlock("job").acquire()
        holder = asyncio.create_task(distlock("job").aacquire())
        await asyncio.to_thread(wait_for_waiters, "job", 1)
        thread = loop.run_in_executor(None, lambda: pass_through("job", wait=PATIENCE / 3))
        wait_for_waiters("job", 2)
        await first.arelease()
        await (await holder).arelease()
        await thread

    def receiver(**details):
        pass

    lock_acquired.connect(receiver)
    asyncio.run(main())


def test_a_large_queryset_is_refused_after_1001_rows(db):
    Account.objects.bulk_create(Account() for _ in range(1200))
    with CaptureQueriesContext(connection) as queries, pytest.raises(ValueError, match="1,000"):
        distlock(Account.objects.all())
    assert [query["sql"][-10:] for query in queries] == ["LIMIT 1001"]


@pytest.mark.parametrize("refresh", [False, True])
def test_a_lazy_queryset_gives_the_locked_rows_as_they_are_under_the_lock(db, refresh):
    changed, spent = Account.objects.create(balance=1), Account.objects.create(balance=1)
    rows = Account.objects.filter(balance__gt=0)
    lock = distlock(rows, atomic=True, refresh=refresh)
    Account.objects.filter(pk=changed.pk).update(balance=2)
    Account.objects.filter(pk=spent.pk).update(balance=0)
    Account.objects.create(balance=3)
    with lock:
        assert [(row, row.balance) for row in rows] == [(changed, 2)]


def test_two_instances_of_one_row_are_refused(db):
    source = Account.objects.create()
    with distlock(source, source, refresh=True), pytest.raises(LockError, match="one instance"):
        distlock(source, Account.objects.get(), refresh=True).__enter__()


@pytest.mark.slow
def test_one_member_of_a_large_ring_gives_way():
    size = 300

    async def member(number, all_hold):
        async with distlock(f"ring:{number}"):
            await all_hold.wait()
            async with distlock(f"ring:{(number + 1) % size}", wait=PATIENCE):
                pass

    async def main():
        all_hold = asyncio.Barrier(size)
        ring = (member(number, all_hold) for number in range(size))
        return await asyncio.gather(*ring, return_exceptions=True)

    assert [type(each) for each in asyncio.run(main()) if each] == [LockDeadlock]
