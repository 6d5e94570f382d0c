import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from asgiref.sync import sync_to_async

from django_distlock import LockBusy, LockLost, LockUnavailable, distlock, force_release, held_locks
from django_distlock._leases.service import current_service
from django_distlock.signals import lock_acquired
from tests.support.holders import TTL, is_free, leftovers, wait_for_waiters
from tests.support.processes import hear, tell
from tests.support.waiting import wait_until

pytestmark = pytest.mark.oldest


@pytest.mark.every_store
def test_the_async_forms(redis):
    @distlock("job:{number}", wait=0, on_busy=lambda number: asyncio.sleep(0, "busy"))
    async def job(number):
        return held_locks()[0].thread

    async def main():
        asyncio.current_task().set_name("main task")
        assert await job(1) == "main task"
        lease = await distlock("job:1").aacquire()
        assert await job(1) == "busy"
        assert await distlock("job:1").alocked()
        async with distlock("job:1").attempt() as nothing:
            assert nothing is None
        async with distlock.resume(await lease.adetach()) as resumed:
            assert resumed.token == lease.token
        await (await distlock("job:1").aacquire()).arelease()

    asyncio.run(main())
    assert leftovers(redis) == []


def test_a_task_reenters_through_sync_to_async_but_its_children_do_not():
    def enter():
        with distlock("report", wait=0) as lease:
            return lease.token

    async def child():
        async with distlock("report", wait=0):
            pass

    async def main():
        async with distlock("report") as lease:
            await child()
            assert await sync_to_async(enter)() == lease.token
            with pytest.raises(LockBusy):
                await asyncio.create_task(child())

    asyncio.run(main())


def test_loss_is_reported():
    async def main():
        async with distlock("report"):
            force_release("report")

    with pytest.raises(LockLost):
        asyncio.run(main())


def test_atomic_is_refused():
    async def main():
        async with distlock("report", atomic=True):
            pass

    with pytest.raises(TypeError, match="sync_to_async"):
        asyncio.run(main())
    with pytest.raises(TypeError, match="synchronous"):
        distlock("report", atomic=True)(main)


def test_a_silent_redis_does_not_block_the_loop(proxy, redis, settings):
    settings.CACHES = redis.caches(proxy.url, SOCKET_TIMEOUT=0.3)

    async def main():
        request = asyncio.create_task(distlock("report").aacquire())
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        assert not request.done()
        with pytest.raises(LockUnavailable):
            await request

    proxy.silent = True
    asyncio.run(main())


def crowd(count):
    served = [0]

    async def wait():
        async with distlock("report", wait=None):
            seen = served[0]
            await asyncio.sleep(0)
            served[0] = seen + 1

    def tell_the_threads():
        wait_for_waiters("report", count)
        # The watcher starts once a hold is long. Wait for its report, so speed decides nothing.
        wait_until(lambda: held_locks()[0].stack)
        tell(sorted(thread.name for thread in threading.enumerate()))
        hear()

    async def main():
        async with distlock("report"):
            tasks = [asyncio.create_task(wait()) for _ in range(count)]
            await asyncio.to_thread(tell_the_threads)
        await asyncio.gather(*tasks)

    asyncio.run(main())
    return served[0]


@pytest.mark.slow
def test_5000_waiting_tasks_cost_no_thread_or_connection(spawn, redis, settings):
    settings.CACHES = redis.caches(CONNECTION_POOL_KWARGS={"client_name": "tasks"})
    child = spawn(crowd, 5000)
    daemons = ["dispatcher", "listener", "renewer", "waitingroom", "watcher"]
    assert child.hear() == ["MainThread", "asyncio_0", *(f"distlock-{name}" for name in daemons)]
    assert sum(each["name"] == "tasks" for each in redis.client.client_list()) <= 6
    child.tell()
    assert child.result(timeout=90) == 5000


class CancelAt:
    """Runs a coroutine, and cancels its task as it suspends for the nth time."""

    def __init__(self, step, coroutine):
        self.step, self.coroutine = step, coroutine

    def __await__(self):
        resume, value = self.coroutine.send, None
        for step in itertools.count():
            try:
                future = resume(value)
            except StopIteration as stop:
                return stop.value
            if step in self.step:
                asyncio.current_task().cancel()
            try:
                resume, value = self.coroutine.send, (yield future)
            except asyncio.CancelledError as error:
                resume, value = self.coroutine.throw, error


async def in_block():
    async with distlock("a", "b", ttl=3600):
        await asyncio.sleep(0)


async def by_hand():
    lease = await distlock("a", "b", ttl=3600).aacquire()
    await lease.arelease()


@pytest.mark.parametrize("repeats", [1, 9])
@pytest.mark.parametrize("use", [in_block, by_hand, distlock("a", "b", ttl=3600)(in_block)])
@pytest.mark.every_store
def test_cancellation_at_any_await_leaves_nothing(redis, use, repeats):
    def receiver(**kwargs):
        """Gives the entry one more await."""

    def is_parked():
        """A hand-off that came sooner would spare the task an await, and so go untested."""
        return any(waiter.queued for waiter in current_service().waiting_room.waiters.values())

    async def cancelled_at(step):
        async def run():
            await CancelAt(range(step, step + repeats), use())

        other = await distlock("b").aacquire()
        task = asyncio.create_task(run())
        while not (task.done() or is_parked()):
            await asyncio.sleep(0.001)
        await other.arelease()
        await asyncio.wait([task])
        return task.cancelled()

    lock_acquired.connect(receiver)
    steps = 0
    while asyncio.run(cancelled_at(steps)):
        wait_until(lambda: leftovers(redis) == [], timeout=5)  # Less than a dead queue's life.
        steps += 1
    lock_acquired.disconnect(receiver)
    assert steps >= 6


def test_a_timeout_leaves_the_queue(redis):
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(distlock("report").aacquire(), 0.2)

    with distlock("report"):
        asyncio.run(main())
        wait_until(lambda: not redis.client.keys("*:queue:*"), timeout=5)


def test_threads_and_several_loops_exclude_each_other():
    total = [0]

    async def add_async():
        async with distlock("total", wait=None):
            seen = total[0]
            await asyncio.sleep(0.001)
            total[0] = seen + 1

    async def many():
        await asyncio.gather(*(add_async() for _ in range(25)))

    def add_sync():
        for _ in range(25):
            with distlock("total", wait=None):
                seen = total[0]
                time.sleep(0.001)
                total[0] = seen + 1

    with ThreadPoolExecutor(4) as pool:
        work = [pool.submit(asyncio.run, many()) for _ in range(2)]
        work += [pool.submit(add_sync) for _ in range(2)]
        for each in work:
            each.result()
    assert total == [100]


def test_a_blocked_loop_keeps_its_lease():
    async def main():
        async with distlock("report", ttl=TTL):
            time.sleep(1.5 * TTL)
            return is_free("report")

    assert asyncio.run(main()) is False
