"""What a long holder reports of itself."""

import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from asgiref.sync import sync_to_async

from django_distlock import distlock, held_locks
from django_distlock._leases.diagnostics import watcher
from tests.operations.helpers import manage
from tests.support.holders import pass_through
from tests.support.processes import hear, tell
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.usefixtures("redis"), pytest.mark.oldest]


def functions(name="report"):
    return [frame.function for held in held_locks(name) for frame in held.stack]


def charge(card):
    tell()
    hear()


def bill():
    with distlock("report", ttl=600):
        charge(card="4242-secret")


@pytest.mark.slow
def test_a_stack_appears_after_a_few_seconds_and_has_no_values(spawn, redis):
    spawn(bill).hear()
    wait_until(functions, interval=0.1)
    (record,) = json.loads(manage("list", "--json"))
    line = bill.__code__.co_firstlineno + 2
    assert {"file": __file__[-120:], "line": line, "function": "bill"} in record["stack"]
    assert record["held_for"] - record["stack_age"] >= watcher.LONG_HOLD - 0.1
    assert record["expires_in"] < 600 - 2  # A report is no renewal.
    (stored,) = redis.client.hvals("distlock:{4}:holders:report")
    assert "secret" not in stored
    assert json.loads(stored.split(" ", 5)[5])["pid"] == record["pid"]  # As released code reads it.


def test_a_short_lock_reports_nothing():
    with distlock("report"):
        (held,) = held_locks()
    assert (held.stack, held.stack_age, held.waiting_for) == ((), None, "")


def test_the_stack_follows_the_holder_and_is_bounded(promptly):
    def descend(depth):
        return descend(depth - 1) if depth else wait_until(at_the_bottom)

    def at_the_bottom():
        return sum(name.endswith("descend") for name in functions()) > 10 and held_locks()[0]

    with distlock("report"):
        wait_until(functions)
        assert len(descend(500).stack) == 40


def test_a_task_shows_what_it_awaits_and_the_thread_that_works_for_it(promptly):
    def seen(function):
        wait_until(lambda: any(name.endswith(function) for name in functions()))

    def in_a_thread():
        seen("in_a_thread")
        assert any(name.endswith("main") for name in functions())

    async def awaiting():
        await asyncio.to_thread(seen, "awaiting")

    def blocking_the_loop():
        seen("blocking_the_loop")

    async def main():
        async with distlock("report"):
            await awaiting()
            await sync_to_async(in_a_thread)()
            blocking_the_loop()

    asyncio.run(main())


def test_a_lease_whose_thread_has_ended_shows_no_stack(promptly, take):
    thread = threading.Thread(target=take, args=["left"])
    thread.start()
    thread.join()
    take("report")
    wait_until(functions)
    assert functions("left") == []


def test_a_holder_shows_what_it_waits_for_until_it_has_it(promptly):
    def nest():
        with distlock("report"):
            pass_through("prices")
            done.wait()

    done = threading.Event()
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        stack.callback(done.set)  # Or a failure would leave the pool waiting for ever.
        with distlock("prices"):
            pool.submit(nest)
            wait_until(lambda: [h.waiting_for for h in held_locks("report")] == ["prices"])
            assert functions()[-1] == "pass_through"
        wait_until(lambda: not held_locks("report")[0].waiting_for)


@pytest.mark.parametrize("cooldown", [None, 60], ids=["handle", "cool-down"])
def test_a_report_ends_with_the_work(promptly, take, cooldown):
    with distlock("report", cooldown=cooldown) as lease:
        wait_until(functions)
        if not cooldown:
            lease.detach()
    take("later")
    wait_until(lambda: functions("later"))
    (held,) = held_locks("report")
    assert (held.stack, held.stack_age, held.cooldown) == ((), None, bool(cooldown))


def test_a_crowd_of_readers_goes_without_stacks(promptly, take, monkeypatch):
    monkeypatch.setattr(watcher, "_REPORT_LIFE", 0)
    for _ in range(65):
        take("prices", shared=True)
    take("report")
    wait_until(lambda: functions() and not functions("prices"))


UNDER_GEVENT = """
from gevent import monkey; monkey.patch_all()
import sys, gevent
from django.conf import settings
from django_distlock import LockDeadlock, distlock, held_locks
settings.configure(DISTLOCK={"URL": sys.argv[1]})

def member(first, second):
    with distlock(first):
        gevent.sleep(0.01)
        while len(held_locks()) < 2:
            gevent.sleep(0.01)
        try:
            with distlock(second, wait=30):
                pass
        except LockDeadlock:
            print(*{held.stack[-1].function for held in held_locks(second)})

gevent.joinall([gevent.spawn(member, "a", "b"), gevent.spawn(member, "b", "a")], raise_error=True)
"""


@pytest.mark.slow
def test_greenlets_have_stacks_and_deadlocks_too(redis):
    url = redis.caches()["default"]["LOCATION"]
    output = subprocess.check_output([sys.executable, "-c", UNDER_GEVENT, url], text=True)
    assert output == "member\n"
