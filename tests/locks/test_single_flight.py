import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.core.cache import cache

from django_distlock import LockBusy, LockLost, distlock, force_release
from django_distlock.cache import aget_or_set, get_or_set
from tests.support.holders import wait_for_waiters

pytestmark = pytest.mark.oldest

LOCK = "cache:default:token"


def never():
    pytest.fail("computed")


@pytest.mark.parametrize("value", ["secret", None])
def test_fifty_callers_compute_once(value):
    computed = []

    def compute():
        computed.append(value)
        wait_for_waiters(LOCK, 50 - len(computed))
        return value

    with ThreadPoolExecutor(50) as pool:
        answers = list(pool.map(lambda _: get_or_set("token", compute, 60, wait=None), range(50)))
    assert (answers, computed) == ([value] * 50, [value])


@pytest.mark.parametrize("style", ["coroutine function", "lambda", "synchronous"])
def test_fifty_tasks_compute_once(style):
    computed = []

    def compute():
        computed.append(1)
        wait_for_waiters(LOCK, 50 - len(computed))

    async def acompute():
        await asyncio.to_thread(compute)

    async def main():
        styles = {"coroutine function": acompute, "lambda": lambda: acompute()}
        calls = (aget_or_set("token", styles.get(style, compute), 60, wait=None) for _ in range(50))
        return await asyncio.gather(*calls)

    assert (asyncio.run(main()), computed) == ([None] * 50, [1])


def test_a_hit_takes_no_lock():
    assert get_or_set("token", lambda: 5, timedelta(minutes=1)) == 5
    assert 0 < cache.ttl("token") <= 60
    other = distlock(LOCK).acquire()
    assert get_or_set("token", never, 60, wait=0) == 5
    cache.delete("token")
    with pytest.raises(LockBusy):
        get_or_set("token", never, 60, wait=0)
    other.release()


def test_when_the_computing_caller_fails_the_next_one_tries():
    computing = threading.Event()

    def fail():
        computing.set()
        wait_for_waiters(LOCK, 1)
        raise ConnectionError

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(get_or_set, "token", fail, 60)
        computing.wait()
        assert get_or_set("token", lambda: "second", 60) == "second"
        assert isinstance(first.exception(), ConnectionError)


def test_a_caller_that_lost_the_lock_stores_nothing(clock):
    def outlive_the_lease():
        force_release(LOCK)
        clock.advance(11)

    with pytest.raises(LockLost):
        get_or_set("token", outlive_the_lease, 60)
    assert "token" not in cache
