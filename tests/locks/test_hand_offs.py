"""A hand-off gives a whole lease. So its waiter must be there to take it, and able to date it."""

import asyncio
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from unittest.mock import patch

import pytest

from django_distlock import LockUnavailable, distlock, held_locks
from django_distlock._leases.inspection import waiters_of
from django_distlock._leases.io import BLOCKING
from django_distlock._leases.service import current_service
from django_distlock._leases.waiting_room import WaitingRoom
from django_distlock._stores.base import Handoff
from django_distlock._stores.operations import SILENCE
from tests.support.holders import (
    HOUR,
    TTL,
    hold_once_subscribed,
    is_free,
    pass_through,
    subscribe,
    wait_for_waiters,
)
from tests.support.waiting import PATIENCE, wait_until


def test_it_gives_the_whole_lease(spawn):
    with distlock("report"):
        waiter = spawn(hold_once_subscribed, "report", ttl=HOUR, wait=None)
        wait_for_waiters("report", 1)
        waiter.stop()
    (held,) = held_locks()
    assert (held.pid, held.ttl) == (waiter.pid, HOUR)


def count_requests_to_enter(name):
    WaitingRoom.tick = lambda room: math.inf  # A check-in could get ahead of the message.
    subscribe()
    spy = patch.object(BLOCKING, "execute", wraps=BLOCKING.execute)
    with spy as execute, distlock(name, ttl=HOUR, wait=None):
        return execute.call_count


def test_it_needs_no_further_round_trip(spawn):
    with distlock("report"):
        waiter = spawn(count_requests_to_enter, "report")
        wait_for_waiters("report", 1)
    assert waiter.result() == 1


async def take_a_turn(**options):
    async with distlock("report", ttl=HOUR, **{"wait": None} | options) as lease:
        return lease.token


async def queue_a_task(**options):
    subscribe()
    task = asyncio.create_task(take_a_turn(**options))
    await asyncio.to_thread(wait_for_waiters, "report", 1)
    waiters = current_service().waiting_room.waiters
    while not all(waiter.queued for waiter in waiters.values()):
        await asyncio.sleep(0)
    return task


def test_a_task_on_a_closed_loop_gives_its_turn_back():
    with distlock("report"), closing(asyncio.new_event_loop()) as loop:
        task = loop.run_until_complete(queue_a_task())
    wait_until(lambda: is_free("report"))
    assert not current_service().waiting_room.waiters
    task.get_coro().close()


@pytest.mark.slow
def test_a_task_on_a_stopped_loop_is_skipped_and_queues_again():
    with closing(asyncio.new_event_loop()) as loop:
        with distlock("report"):
            task = loop.run_until_complete(queue_a_task())
            wait_for_waiters("report", 0)
        token, _ = pass_through("report", wait=0)
        assert loop.run_until_complete(asyncio.wait_for(task, PATIENCE)) > token


@pytest.mark.slow
def test_a_task_on_a_loop_that_runs_in_bursts_keeps_its_place():
    def has_asked_again():
        loop.run_until_complete(asyncio.sleep(0))
        return waiter.seen_queued > asked + 2 * SILENCE

    with closing(asyncio.new_event_loop()) as loop:
        with distlock("report"):
            task = loop.run_until_complete(queue_a_task())
            asked = (waiter := the_queued_waiter()[1]).seen_queued
            (place,) = waiters_of("report")
            wait_until(has_asked_again, interval=0.05)
            assert [each.since_ms for each in waiters_of("report")] == [place.since_ms]
        assert loop.run_until_complete(asyncio.wait_for(task, PATIENCE))


def test_a_resumed_handle_on_a_closed_loop_is_handed_back():
    async def resume():
        async with distlock.resume(handle, keep_on_error=True):
            pytest.fail("entered")

    async def start():
        task = asyncio.create_task(resume())
        await asyncio.sleep(0)  # It sends its request, and the loop stops before the reply.
        return task

    handle, room = distlock("report").acquire().detach(ttl=HOUR), current_service().waiting_room
    held_back, dispatcher = threading.Event(), current_service().client.dispatcher
    dispatcher.submit([], lambda replies: held_back.wait())
    with closing(asyncio.new_event_loop()) as loop:
        task = loop.run_until_complete(start())
    held_back.set()
    wait_until(lambda: held_locks()[0].ttl < HOUR)
    room.tick()
    with distlock.resume(handle):
        pass
    task.get_coro().close()


@pytest.mark.slow
def test_a_task_on_a_blocked_loop_is_skipped_once_its_wait_is_over():
    async def main():
        held = distlock("report").acquire()
        task = await queue_a_task(wait=2)
        wait_for_waiters("report", 0)  # This blocks the loop.
        held.release()
        assert is_free("report")
        task.cancel()

    asyncio.run(main())


def test_a_waiter_that_left_during_an_outage_keeps_no_lease():
    def fail(operations, *more):
        return [LockUnavailable("It is away.")] * len(operations)

    async def main():
        (task := await queue_a_task()).cancel()
        with patch.object(current_service().client.dispatcher._session, "run", fail):
            await asyncio.wait([task])

    with distlock("report"):
        asyncio.run(main())
    wait_until(lambda: is_free("report"))


def the_queued_waiter():
    waiters = current_service().waiting_room.waiters
    wait_until(lambda: any(each.queued for each in waiters.copy().values()))
    return next(iter(waiters.items()))


@contextmanager
def a_waiter_that_must_wait_for_us(ttl):
    """Gives its future, its owner and itself. Nobody checks in for it."""
    with patch.object(WaitingRoom, "tick", lambda room: math.inf):
        subscribe()
        with ThreadPoolExecutor() as threads, distlock("report") as lease:
            turn = threads.submit(pass_through, "report", ttl=ttl, wait=PATIENCE)
            yield turn, *the_queued_waiter()
    assert turn.result()[0] > lease.token


@pytest.mark.parametrize(("ttl", "jump"), [(HOUR, 60), (TTL, 0)], ids=["future", "unconfirmed"])
def test_a_date_that_our_own_clock_cannot_bear_out_is_not_believed(ttl, jump):
    """After the store's clock has jumped, the message of a lease that has ended may look fresh."""
    room = current_service().waiting_room
    with a_waiter_that_must_wait_for_us(ttl) as (turn, owner, waiter):
        asked = waiter.seen_queued
        time.sleep(TTL / 3 + 0.01)
        room._on_handoff(Handoff(owner, 1, int((time.time() + jump - 0.001) * 1e6)))
        wait_until(lambda: turn.done() or waiter.seen_queued > asked)


def test_a_date_that_leaves_little_of_the_lease_is_not_used():
    """It is too early by as long as the request was on its way, or the store's clock went back."""
    room = current_service().waiting_room
    with a_waiter_that_must_wait_for_us(TTL) as (turn, owner, waiter):
        early = Handoff(owner, 1, int(time.time() * 1e6))
        time.sleep(TTL / 3 + 0.01)
        waiter.seen_queued = checked_in = current_service().client.clock.now()
        room._on_handoff(early)
        wait_until(lambda: turn.done() or waiter.seen_queued > checked_in)
