"""An async block's database work runs in other threads and tasks, which can outlive it."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import suppress

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import transaction

from django_distlock import LockBusy, LockLost, distlock, force_release
from tests.project.models import Account
from tests.transactions.steps import ON_ONE, balance, loss_from, store

pytestmark = [ON_ONE, pytest.mark.oldest]


@transaction.atomic
def write_and_lose():
    store(1)
    force_release("account")


async def directly(call):
    await call


async def in_a_child_task(call):
    await asyncio.gather(call)


BOTH_WAYS = pytest.mark.parametrize("awaiting", [directly, in_a_child_task])


def lose_before_a_commit(awaiting):
    async def main():
        await sync_to_async(balance)()  # Connects before the process has taken any lock.
        async with distlock("account"):
            await awaiting(sync_to_async(write_and_lose)())

    asyncio.run(main())


@BOTH_WAYS
def test_its_commits_are_guarded(account, spawn, awaiting):
    assert loss_from(spawn(lose_before_a_commit, awaiting).result).rolled_back
    assert balance() == 0


def test_a_child_tasks_write_is_not_called_rolled_back(account):
    async def main():
        async with distlock("account"):
            await in_a_child_task(Account.objects.aupdate(balance=5))
            await sync_to_async(write_and_lose)()

    assert not loss_from(async_to_sync(main)).rolled_back
    assert balance() == 5


def test_a_threads_block_covers_what_async_to_sync_sends_back(account):
    async def write():
        await sync_to_async(write_and_lose)()

    assert loss_from(distlock("account")(lambda: async_to_sync(write)())).rolled_back
    assert balance() == 0


def cancel_during_a_transaction(awaiting):
    begun, cancelled, outcome = threading.Event(), threading.Event(), Future()

    def write():
        try:
            with transaction.atomic():
                store(1)
                begun.set()
                cancelled.wait()
            outcome.set_result("committed")
        except LockLost:
            outcome.set_result("refused")

    @distlock("account")
    async def view():
        await awaiting(sync_to_async(write)())

    async def main():
        request = asyncio.create_task(view())
        await asyncio.to_thread(begun.wait)
        request.cancel()  # As Django does when the client disconnects.
        await asyncio.wait([request])
        cancelled.set()
        return await asyncio.wrap_future(outcome)

    return asyncio.run(main())


@BOTH_WAYS
def test_a_call_that_outlives_its_cancelled_block_cannot_commit(account, spawn, awaiting):
    assert spawn(cancel_during_a_transaction, awaiting).result() == "refused"
    assert balance() == 0


def test_work_after_the_block_commits_as_usual(account):
    add = sync_to_async(transaction.atomic(lambda: store(balance() + 1)))

    async def main():
        async def in_background():
            await left.wait()
            await add()

        left = asyncio.Event()
        async with distlock("account"):
            await add()
            background = asyncio.create_task(in_background())
        await add()
        left.set()
        await background

    async_to_sync(main)()
    assert balance() == 3


def test_a_task_does_not_reenter_beside_a_call_that_it_gave_up_on(database):
    inside, done = threading.Event(), threading.Event()

    @distlock("account")
    def work():
        inside.set()
        done.wait()

    async def main():
        task = asyncio.current_task()
        canceller = asyncio.create_task(asyncio.to_thread(inside.wait))
        canceller.add_done_callback(lambda _: task.cancel())
        with suppress(asyncio.CancelledError):
            await sync_to_async(work)()
        try:
            with pytest.raises(LockBusy):
                await distlock("account", wait=0).__aenter__()
        finally:
            done.set()
        async with distlock("account") as lease:
            return lease.token

    assert asyncio.run(main())
