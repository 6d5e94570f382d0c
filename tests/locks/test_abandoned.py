"""State that could outlive its owner, and background failures that could reach nobody."""

import asyncio
import gc
import signal
import sys
import threading

import pytest
from redis import CredentialProvider

from django_distlock import LockBusy, LockUnavailable, distlock, held_locks
from django_distlock._support import threads
from tests.support.holders import TTL, is_free
from tests.support.waiting import wait_until

pytestmark = pytest.mark.oldest


def test_each_async_generator_frees_its_own_place():
    slots = distlock("slots", limit=2)

    async def rows():
        async with slots as lease:
            yield lease.token

    async def consume():
        generator = rows()
        return generator, await anext(generator)

    async def main():
        (first, _), (second, token) = await asyncio.gather(consume(), consume())
        await asyncio.create_task(first.aclose())  # As the loop does after a break.
        assert [held.token for held in held_locks()] == [token]
        await asyncio.create_task(second.aclose())

    asyncio.run(main())
    assert held_locks() == []


def test_a_generator_that_outlives_its_consumer_awaits_its_release(caplog):
    async def rows():
        async with distlock("rows"):
            yield

    async def consume():
        generator = rows()
        await anext(generator)
        return generator

    async def main():
        generator = await asyncio.create_task(consume())
        await asyncio.sleep(0)  # The loop lets go of the finished task.
        await generator.aclose()
        assert held_locks() == []

    asyncio.run(main())
    assert caplog.messages == []


KEPT = distlock("report", ttl=TTL)


async def hold_in_a_block(entered):
    async with KEPT:
        entered.set()
        await asyncio.Event().wait()


@KEPT
async def hold_in_a_call(entered):
    entered.set()
    await asyncio.Event().wait()


@pytest.mark.parametrize("holder", [hold_in_a_block, hold_in_a_call])
def test_a_task_left_on_a_closed_loop_loses_its_lock(holder):
    async def fail(entered):
        await entered.wait()
        raise KeyError

    async def main():
        entered = asyncio.Event()
        kept.append(asyncio.create_task(holder(entered)))
        await asyncio.gather(kept[0], fail(entered))

    kept = []  # Or a chance collection would end the task before the test means to.

    loop = asyncio.new_event_loop()
    try:
        loop.run_until_complete(main())
    except KeyError:
        gc.collect()
    assert not is_free("report")
    kept.clear()
    loop.close()
    del loop
    wait_until(lambda: gc.collect() is not None and is_free("report"), interval=0.2)


def test_a_blocking_wait_for_a_task_of_the_same_loop_fails_at_once():
    async def main():
        entered = asyncio.Event()
        task = asyncio.create_task(hold_in_a_block(entered))
        await entered.wait()
        with pytest.raises(LockBusy, match="use async with"), distlock("report", wait=None):
            pytest.fail("entered")
        assert [held.waiters for held in held_locks()] == [0]
        task.cancel()

    asyncio.run(main())


class Vault(CredentialProvider):
    def get_credentials(self):
        raise KeyError("the vault is sealed")


def test_a_credential_provider_that_raises_is_the_cause(settings, redis):
    settings.CACHES = redis.caches(CONNECTION_POOL_KWARGS={"credential_provider": Vault()})
    with pytest.raises(LockUnavailable, match="the vault is sealed"):
        asyncio.run(distlock("report").aacquire())
    with pytest.raises(LockUnavailable, match="the vault is sealed"):
        distlock("report").acquire()


@pytest.mark.parametrize(
    "acquire", [lambda lock: lock.acquire(), lambda lock: asyncio.run(lock.aacquire())]
)
def test_with_no_thread_to_be_had_nothing_stays_held(monkeypatch, acquire):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(LockUnavailable, match="can't start new thread"):
            acquire(distlock("report"))
    assert held_locks() == []
    acquire(distlock("report", wait=0)).release()


def lock_in_a_handler_at_every_line():
    taken = []

    def handler(*_):
        with distlock("in the handler", ttl=100 / (len(taken) + 1), wait=0):
            taken.append(True)

    def trace(frame, event, argument):
        if frame.f_code.co_filename == threads.__file__:
            signal.raise_signal(signal.SIGUSR1)
            return trace

    signal.signal(signal.SIGUSR1, handler)
    sys.settrace(trace)
    with distlock("report", ttl=TTL):
        sys.settrace(None)
    return len(taken)


@pytest.mark.slow
def test_a_signal_handler_may_lock_while_the_renewal_is_being_scheduled(spawn):
    assert spawn(lock_in_a_handler_at_every_line).result() > 5
