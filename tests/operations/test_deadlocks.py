"""Real cycles are broken by one member, and nothing else is taken for one."""

import asyncio
import pickle
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from asgiref.sync import sync_to_async
from django.db import transaction

from django_distlock import LockBusy, LockDeadlock, distlock, held_locks
from django_distlock._leases import waiting_room
from django_distlock._leases.diagnostics import watcher
from tests.support.holders import pass_through, wait_for_waiters
from tests.support.processes import hear, tell
from tests.support.waiting import PATIENCE, wait_until

pytestmark = [pytest.mark.usefixtures("redis"), pytest.mark.oldest]


@pytest.fixture
def looks(monkeypatch):
    """Quickens this process's search. Call it to wait until a cycle would have been confirmed."""
    monkeypatch.setattr(watcher, "_LONG_WAIT", 0.01)
    monkeypatch.setattr(watcher, "_INTERVAL_WHILE_WAITING", 0.02)
    monkeypatch.setattr(waiting_room, "_INTERVAL", 0.02)
    views, judge = [], watcher.confirmed_deadlocks

    def count(view, *arguments):
        views.append(view)
        return judge(view, *arguments)

    def wait():
        goal = len(views) + 12
        wait_until(lambda: len(views) >= goal)

    monkeypatch.setattr(watcher, "confirmed_deadlocks", count)
    wait.views = views
    return wait


@pytest.fixture
def pool():
    with ThreadPoolExecutor(20) as pool:
        yield pool


def lock(name, **options):
    return distlock(name, **{"wait": PATIENCE} | options)


def outcome(function, *arguments):
    try:
        function(*arguments)
    except LockDeadlock as error:
        return error


def nest(first, second, ready):
    with first:
        ready()
        with second:
            pass


def ring(pool, *pairs):
    """Each takes its first lock, and once all have, asks for its second. Returns the errors."""
    ready = threading.Barrier(len(pairs)).wait
    calls = [pool.submit(outcome, nest, *pair, ready) for pair in pairs]
    return [error for call in calls if (error := call.result())]


def link(first, second):
    return outcome(nest, lock(first), lock(second), lambda: (tell(), hear()))


@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.slow
def test_one_process_of_a_cycle_gives_way(spawn, size):
    members = [spawn(link, f"n{n}", f"n{(n + 1) % size}") for n in range(size)]
    for member in members:
        member.hear()
    for member in members:
        member.tell()
    results = [member.result() for member in members]

    ((place, error),) = [(n, error) for n, error in enumerate(results) if error]
    order = [(place + step) % size for step in range(1, size + 1)]
    assert [name for name, _ in error.cycle] == [f"n{n}" for n in order]
    for n, (name, holder) in zip(order, error.cycle, strict=True):
        assert f"pid {members[n].pid}," in holder
        assert f"{name!r}, held by {holder}" in str(error)
    assert isinstance(error, LockBusy)
    assert (error.name, error.holder) == error.cycle[0]
    assert held_locks() == []


@pytest.mark.parametrize("size", [2, 5])
def test_one_task_of_a_cycle_gives_way(looks, size, caplog):
    async def member(n, barrier):
        async with lock(f"n{n}"):
            await barrier.wait()
            async with lock(f"n{(n + 1) % size}"):
                pass

    async def main():
        barrier = asyncio.Barrier(size)
        members = (member(n, barrier) for n in range(size))
        return await asyncio.gather(*members, return_exceptions=True)

    (error,) = filter(None, asyncio.run(main()))
    assert len(error.cycle) == size
    assert caplog.messages == [str(error)]
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_cycle_through_sync_to_async(looks, pool):
    ready = threading.Barrier(2).wait

    def ask():
        ready()
        with lock("b"):
            pass

    async def main():
        async with lock("a"):
            await sync_to_async(ask)()

    other = pool.submit(outcome, nest, lock("b"), lock("a"), ready)
    assert [outcome(asyncio.run, main()), other.result()].count(None) == 1


def test_a_block_that_waits_for_itself(looks):
    with lock("a"), pytest.raises(LockDeadlock) as caught:
        lock("a").acquire()
    assert [name for name, _ in caught.value.cycle] == ["a"]


def test_a_cycle_through_a_reader_though_another_reader_is_at_work(looks, pool, take):
    def leave_once_broken(lease):
        wait_until(lambda: len(broken))
        lease.release()

    broken = []
    pool.submit(leave_once_broken, take("a", shared=True))
    ready = threading.Barrier(2).wait
    pairs = [(lock("a", shared=True), lock("b")), (lock("b"), lock("a"))]
    calls = [pool.submit(lambda p: broken.append(outcome(nest, *p, ready)), p) for p in pairs]
    for call in calls:
        call.result()
    assert broken.count(None) == 1


def test_a_cycle_through_a_writer_that_is_ahead_of_a_reader(looks, pool):
    ready = threading.Event()
    reader = pool.submit(outcome, nest, lock("a", shared=True), lock("b"), ready.wait)
    with lock("b"):
        wait_until(lambda: len(held_locks()) == 2)
        writer = pool.submit(pass_through, "a")
        wait_for_waiters("a", 1)
        ready.set()
        wait_until(lambda: any(held.waiting_for for held in held_locks()))
        with pytest.raises(LockDeadlock, match="ahead in its queue"), lock("a", shared=True):
            pass
    assert reader.result() is None
    writer.result()


def test_a_semaphore_whose_holders_all_wait(looks, pool):
    user = (lock("a", limit=2), lock("b"))
    assert len(ring(pool, user, user, (lock("b"), lock("a", limit=2)))) == 1


def transfer(first, second):
    with transaction.atomic():
        with lock(first):
            pass
        tell()
        hear()
        return outcome(pass_through, second)


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_cycle_through_locks_that_are_kept_for_a_commit(database, spawn):
    members = [spawn(transfer, "a", "b"), spawn(transfer, "b", "a")]
    for member in members:
        member.hear()
    for member in members:
        member.tell()
    assert [member.result() for member in members].count(None) == 1


def test_those_who_only_wait_behind_a_cycle_are_left_alone(looks, pool):
    pairs = [(lock("a"), lock("b")), (lock("b"), lock("a"))]
    (error,) = ring(pool, *pairs, *[(lock(f"own{n}"), lock("a")) for n in range(5)])
    assert {name for name, _ in error.cycle} == {"a", "b"}


@contextmanager
def apparent_cycle(pool, first, wanted):
    """A thread holds `first` and waits for "b", whose holder waits for `wanted`."""
    ready = threading.Barrier(2).wait
    pairs = [(first, lock("b")), (lock("b"), wanted)]
    calls = [pool.submit(outcome, nest, *pair, ready) for pair in pairs]
    wait_for_waiters("a", 1)
    wait_for_waiters("b", 1)
    yield
    assert [call.result() for call in calls] == [None, None]


@pytest.mark.parametrize("way", ["acquire", "handle", "fixed", "max_hold"])
def test_a_lease_that_may_end_without_its_taker_proves_nothing(looks, pool, way):
    ends = []

    @contextmanager
    def first():
        with ExitStack() as stack:
            if way == "acquire":
                ends.append(lock("a").acquire().release)
            else:
                options = {"fixed": {"renew": False}, "max_hold": {"max_hold": 60}}.get(way, {})
                lease = stack.enter_context(lock("a", **options))
                handle = way == "handle" and lease.detach()
                ends.append((lambda: distlock.release(handle)) if handle else lease.release)
            yield

    with apparent_cycle(pool, first(), lock("a")):
        looks()
        ends[0]()


def test_a_semaphore_with_a_holder_at_work_proves_nothing(looks, pool):
    semaphore = lock("a", limit=2)
    with ExitStack() as at_work:
        at_work.enter_context(semaphore)
        with apparent_cycle(pool, semaphore, semaphore):
            looks()
            at_work.close()


def test_a_task_is_not_held_up_by_a_thread_that_it_has_cancelled(looks, pool):
    ready = threading.Event()
    other = pool.submit(outcome, nest, lock("b"), lock("a"), ready.wait)
    wait_until(held_locks)
    orphan = []

    def ask():
        orphan.append(outcome(pass_through, "b"))

    async def main():
        async with lock("a"):
            with pytest.raises(TimeoutError):
                await give_up_on(sync_to_async(ask, thread_sensitive=False))
            await asyncio.to_thread(wait_until, lambda: not held_locks("a")[0].waiting_for)
            ready.set()
            await asyncio.to_thread(wait_for_waiters, "a", 1)
            await sync_to_async(looks, thread_sensitive=False)()

    async def give_up_on(call):
        async def expire():
            await asyncio.to_thread(wait_until, lambda: held_locks("a")[0].waiting_for)
            timeout.reschedule(0)

        async with asyncio.timeout(None) as timeout:
            timer = asyncio.create_task(expire())  # noqa: F841, RUF006
            await call()

    asyncio.run(main())
    assert (other.result(), orphan) == (None, [None])


def test_a_member_that_has_died_proves_nothing(looks, spawn):
    with lock("b"):
        member = spawn(link, "a", "b")
        member.hear()
        member.tell()
        wait_until(lambda: held_locks("a")[0].waiting_for)
        member.kill()
        with pytest.raises(LockBusy) as caught, lock("a", wait=0.6):
            pass
    assert type(caught.value) is LockBusy


@pytest.mark.slow
def test_heavy_contention_in_one_order_never_raises_it(looks, pool):
    def work(seed):
        chance = random.Random(seed)
        while sum(map(bool, looks.views)) < 15:  # Until many chains of waits have been judged.
            with ExitStack() as stack:
                for name in sorted(chance.sample("abcdefgh", 3)):
                    kind = chance.choice([{}, {}, {"shared": True}, {"limit": 2}])
                    stack.enter_context(lock(name, **kind))
                    time.sleep(chance.random() / 30)

    list(pool.map(work, range(16)))
    assert held_locks() == []


def test_a_wait_that_holds_nothing_is_never_looked_into(looks, take):
    take("a")
    with pytest.raises(LockBusy), lock("a", wait=0.2):
        pass
    assert looks.views == []
