"""A hand-off gives a whole lease. So its waiter must be there to take it, and able to date it."""

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import patch

import pytest

from django_distlock import LockUnavailable, distlock, held_locks
from django_distlock._leases.io import BLOCKING
from django_distlock._leases.service import current_service
from django_distlock._leases.waiting_room import WaitingRoom
from django_distlock._stores.base import Handoff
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


@pytest.mark.parametrize(("ttl", "jump"), [(HOUR, 60), (TTL, 0)], ids=["future", "unconfirmed"])
def test_a_date_that_our_own_clock_cannot_bear_out_is_not_believed(monkeypatch, ttl, jump):
    """After the store's clock has jumped, the message of a lease that has ended may look fresh."""
    monkeypatch.setattr(WaitingRoom, "tick", lambda room: math.inf)
    subscribe()
    room = current_service().waiting_room
    with ThreadPoolExecutor() as threads, distlock("report") as lease:
        turn = threads.submit(pass_through, "report", ttl=ttl, wait=PATIENCE)
        wait_until(lambda: any(each.queued for each in room.waiters.copy().values()))
        ((owner, waiter),) = room.waiters.items()
        asked = waiter.seen_queued
        time.sleep(TTL / 3 + 0.01)
        room._on_handoff(Handoff(owner, 1, int((time.time() + jump - 0.001) * 1e6)))
        wait_until(lambda: turn.done() or waiter.seen_queued > asked)
    assert turn.result()[0] > lease.token
