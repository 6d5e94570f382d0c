"""The queue: its order, and what dead or deaf waiters cost."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from django_distlock import LockBusy, LockLost, distlock, held_locks
from django_distlock._leases.inspection import waiters_of
from tests.support.holders import (
    HOUR,
    TTL,
    hold,
    hold_once_subscribed,
    is_free,
    leftovers,
    pass_through,
    wait_for_waiters,
)
from tests.support.waiting import wait_until


@pytest.mark.oldest
def test_waiters_are_served_in_order(spawn):
    waiters = []
    with distlock("report"):
        for count in range(1, 7):
            waiters.append(spawn(pass_through, "report"))
            wait_for_waiters("report", count)
        assert [each.pid for each in waiters_of("report")] == [each.pid for each in waiters]
    entries = [waiter.result() for waiter in waiters]
    assert entries == sorted(entries)


def test_the_releaser_does_not_overtake(spawn):
    with distlock("report"):
        waiter = spawn(hold, "report")
        wait_for_waiters("report", 1)
    assert not is_free("report")
    assert waiter.hear()


@pytest.mark.parametrize("program", [hold, hold_once_subscribed])
@pytest.mark.parametrize("fault", ["kill", "stop"])
@pytest.mark.slow
@pytest.mark.every_store
def test_twenty_dead_waiters_cost_no_lease(spawn, redis, program, fault):
    with distlock("report"):
        dead = [spawn(program, "report", ttl=HOUR, wait=None) for _ in range(20)]
        wait_for_waiters("report", 20)
        survivor = spawn(pass_through, "report")
        wait_for_waiters("report", 21)
        for waiter in dead:
            getattr(waiter, fault)()
        if fault == "stop":
            wait_for_waiters("report", 1)
        else:
            wait_until(lambda: redis.listeners() <= 2)
    assert all(held.ttl <= 1.5 for held in held_locks() if held.pid != survivor.pid)
    assert survivor.result()


def test_a_skipped_waiter_queues_again(spawn):
    with distlock("report"):
        waiter = spawn(pass_through, "report")
        wait_for_waiters("report", 1)
        waiter.stop()
        wait_for_waiters("report", 0)
    with distlock("report", wait=0):
        waiter.resume()
        wait_for_waiters("report", 1)
    assert waiter.result()


@pytest.mark.slow
def test_a_waiter_stopped_at_its_turn_does_not_enter_beside_the_next_holder(spawn):
    with distlock("report"):
        sleeper = spawn(hold_once_subscribed, "report", ttl=TTL, wait=None)
        wait_for_waiters("report", 1)
        sleeper.stop()
    assert held_locks()[0].pid == sleeper.pid
    with distlock("report") as lease:
        sleeper.resume()
        wait_for_waiters("report", 1)
        assert not sleeper.has_news()
    assert sleeper.hear()["report"] > lease.token


@pytest.mark.slow
def test_200_threads_need_few_connections(redis, settings):
    pool_options = {"max_connections": 5, "client_name": "crowd"}
    settings.CACHES = redis.caches(CONNECTION_POOL_KWARGS=pool_options)
    with ThreadPoolExecutor(200) as pool:
        with distlock("report", ttl=TTL):
            entries = [pool.submit(pass_through, "report") for _ in range(200)]
            wait_for_waiters("report", 200)
            time.sleep(1.5 * TTL)
            clients = [each for each in redis.client.client_list() if each["name"] == "crowd"]
            assert len(clients) <= 6
        assert len({entry.result() for entry in entries}) == 200
    assert leftovers(redis) == []


@pytest.mark.slow
@pytest.mark.oldest
def test_a_wait_may_outlast_the_socket_timeout(redis, settings):
    settings.CACHES = redis.caches(SOCKET_TIMEOUT=1)
    first = distlock("report", ttl=2.5, renew=False).acquire()
    with distlock("report") as lease:
        assert lease.token > first.token


def test_a_lost_wake_up_is_made_good(spawn, proxy):
    with distlock("report"):
        waiter = spawn(hold_once_subscribed, "report", ttl=HOUR, wait=None)
        wait_for_waiters("report", 1)
        proxy.drop_messages = True
    assert waiter.hear()
    assert proxy.faults == 1


@pytest.mark.parametrize("pattern", ["*", "*:queue:*", "*:waiters:*"])
@pytest.mark.slow
def test_a_waiter_survives_the_loss_of_its_keys(spawn, redis, pattern):
    holder = spawn(hold, "report")
    holder.hear()
    waiter = spawn(pass_through, "report")
    wait_for_waiters("report", 1)
    redis.client.delete(*redis.client.keys(pattern))
    holder.tell()
    assert waiter.result()


def test_waiters_carry_on_when_their_connections_are_cut(spawn, proxy):
    with distlock("report"):
        waiter = spawn(pass_through, "report")
        wait_for_waiters("report", 1)
        proxy.cut()
    assert waiter.result()


def transfer_repeatedly(*names):
    for _ in range(100):
        with distlock(*names, wait=20):
            pass
    return True


def test_opposite_orders_and_repeated_names_do_not_deadlock(spawn):
    orders = [("a", "b"), ("b", "a"), ("b", "a", "b"), ("c", "b", "a")]
    children = [spawn(transfer_repeatedly, *names) for names in orders]
    assert all(child.result() for child in children)


@pytest.mark.parametrize("take", ["__enter__", "acquire"])
def test_several_names_are_all_or_none(take):
    other = distlock("b").acquire()
    with pytest.raises(LockBusy) as caught:
        getattr(distlock("c", "b", "a", wait=0.1), take)()
    assert caught.value.name == "b"
    assert [held.name for held in held_locks()] == ["b"]
    other.release()


def test_several_names_share_one_deadline():
    """Each name frees within the wait, counted from the one before. All three do not."""
    for step, name in enumerate("abc", start=1):
        distlock(name, ttl=step * 1.0, renew=False).acquire()
    with pytest.raises(LockBusy):
        distlock("a", "b", "c", wait=1.5).acquire()


@pytest.mark.every_store
def test_a_thousand_names_and_none(redis):
    names = [f"item:{number}" for number in range(1000)]
    with distlock(names) as lease:
        assert {held.name: held.token for held in held_locks()} == lease.tokens
        assert len(lease.tokens) == 1000
    with distlock([]) as lease:
        assert (lease.tokens, lease.lost) == ({}, False)
    assert leftovers(redis) == []


@pytest.mark.parametrize("take", ["__enter__", "acquire"])
@pytest.mark.slow
def test_a_lease_that_ends_while_the_next_name_is_awaited(take):
    distlock("b", ttl=1.5, renew=False).acquire()
    with pytest.raises(LockLost) as caught:
        getattr(distlock("a", "b", max_hold=0.5), take)()
    assert (caught.value.name, caught.value.rolled_back, held_locks()) == ("a", True, [])
