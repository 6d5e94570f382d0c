"""Leases under crashes, pauses and a faulty link."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest

from django_distlock import LockBusy, LockError, LockLost, LockUnavailable, distlock, held_locks
from django_distlock._leases.diagnostics import watcher
from django_distlock._leases.service import ask
from django_distlock._stores.operations import Acquire, Release
from django_distlock._stores.records import describe
from django_distlock._stores.redis import scripts
from tests.support.holders import TTL, hold, is_free, leftovers, pass_through, wait_for_waiters
from tests.support.processes import hear, pause, tell
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until


def assert_held_for_three_leases(lease):
    with pytest.raises(LockBusy):
        distlock(*lease.tokens, wait=3 * TTL).acquire()
    assert not lease.lost


def test_work_that_takes_three_leases_keeps_the_lock():
    with distlock("report", ttl=TTL) as lease:
        assert_held_for_three_leases(lease)


def test_a_killed_holder_is_replaced_when_its_lease_ends(spawn):
    holder = spawn(hold, "report", ttl=TTL)
    holder.hear()
    waiter = spawn(pass_through, "report")
    wait_for_waiters("report", 1)
    holder.kill()
    assert all(held.expires_in <= TTL for held in held_locks() if held.pid == holder.pid)
    assert waiter.result()


def pause_inside():
    with distlock("report", ttl=TTL) as lease:
        pause()
        tell(lease.lost)


def test_a_holder_stopped_past_its_lease_gets_lock_lost(spawn):
    holder = spawn(pause_inside)
    holder.wait_paused()
    with distlock("report") as lease:
        holder.resume()
        assert holder.hear() is True
        with pytest.raises(LockLost) as caught:
            holder.result()
        assert not caught.value.rolled_back
        assert [held.token for held in held_locks()] == [lease.token]


@pytest.mark.oldest
@pytest.mark.slow
def test_a_silent_link_loses_the_lease_before_anyone_else_gets_it(proxy, redis):
    lease = distlock("report", ttl=TTL).acquire()
    proxy.silent = True
    wait_until(lambda: not redis.client.keys("*holders*"), interval=0.001)
    assert lease.lost
    with pytest.raises(LockLost):
        lease.release()


@pytest.mark.parametrize("fault", ["swallow", "lose_reply"])
@pytest.mark.oldest
@pytest.mark.slow
def test_one_failed_renewal_costs_nothing(proxy, fault):
    with distlock("report", ttl=TTL) as lease:
        getattr(proxy, fault)(scripts.RENEW.digest)
        assert_held_for_three_leases(lease)
    assert proxy.faults == 1


@pytest.mark.oldest
def test_script_flush_while_held(redis):
    with distlock("report", ttl=TTL) as lease:
        redis.client.script_flush()
        assert_held_for_three_leases(lease)
        redis.client.script_flush()
    assert leftovers(redis) == []


@pytest.mark.parametrize("script", ["ACQUIRE", "RELEASE"])
@pytest.mark.parametrize("options", [{}, {"shared": True}, {"limit": 2}], ids=str)
@pytest.mark.oldest
def test_a_lost_reply_is_a_success(proxy, redis, script, options):
    assert is_free("report")  # Loads the scripts, so that the lost call really runs.
    proxy.lose_reply(getattr(scripts, script).digest)
    with distlock("report", wait=0, **options) as lease:
        assert [held.token for held in held_locks()] == [lease.token]
    assert proxy.faults == 1
    assert leftovers(redis) == []


@pytest.mark.oldest
def test_with_redis_down_the_body_does_not_run(start, settings):
    server = start(RedisServer())
    settings.CACHES = server.caches(IGNORE_EXCEPTIONS=True)
    server.stop()
    with pytest.raises(LockUnavailable, match="unreachable"), distlock("report"):
        pytest.fail("entered")
    server.start()
    assert is_free("report")


@pytest.mark.oldest
def test_a_release_that_cannot_reach_redis_is_logged(start, settings, caplog):
    server = start(RedisServer())
    settings.CACHES = server.caches()
    with distlock("report"):
        server.stop()
    assert "'report' could not be released" in caplog.text


def fork_while_holding():
    reader, writer = os.pipe()
    with distlock("parent", ttl=TTL) as lease:
        by_hand = distlock("by hand", ttl=TTL).acquire()
        if child := os.fork():
            os.waitpid(child, 0)
            still_held = not is_free("parent") and not is_free("by hand") and not lease.lost
            by_hand.release()
            return os.read(reader, 100), still_held
        with distlock("parent").attempt() as entered, distlock("child", ttl=TTL) as own:
            time.sleep(2 * TTL)
            report = f"entered={entered} lost={own.lost} owned={distlock('parent').owned()}"
        by_hand.release()
    os.write(writer, report.encode())
    os._exit(0)


@pytest.mark.slow
def test_a_forked_child_cannot_enter_or_free_and_renews_its_own(spawn):
    assert spawn(fork_while_holding).result() == (b"entered=None lost=False owned=False", True)


@pytest.mark.slow
def test_names_used_once_leave_no_keys(redis):
    for number in range(10_000):
        with distlock(f"order:{number}"):
            pass
    assert leftovers(redis) == []
    assert redis.client.dbsize() <= 128


def test_expired_names_leave_the_index_when_the_bucket_is_next_used(redis):
    distlock("report", ttl=0.5, renew=False).acquire()
    wait_until(lambda: not held_locks())
    assert is_free("report:queued")  # Another name in the same bucket.
    assert leftovers(redis) == []


def hold_with_clock_off_by(offset):
    real_time, real_monotonic = time.time, time.monotonic
    time.time = lambda: real_time() + offset
    time.time_ns = lambda: int(time.time() * 1e9)
    for name, module in list(sys.modules.items()):
        if name.startswith("django_distlock") and hasattr(module, "monotonic"):
            module.monotonic = lambda: real_monotonic() + offset
    time.monotonic = lambda: real_monotonic() + offset
    with distlock("report", ttl=TTL, wait=None) as lease:
        tell(lease.token)
        hear()


@pytest.mark.slow
def test_a_clock_that_is_an_hour_off_changes_nothing(spawn):
    children = []
    with distlock("report"):
        for count, offset in enumerate([3600, -3600, 0], start=1):
            children.append(spawn(hold_with_clock_off_by, offset))
            wait_for_waiters("report", count)
    for child in children:
        token = child.hear()
        time.sleep(TTL)
        (held,) = held_locks()
        assert (held.token, held.ttl) == (token, TTL)
        assert abs(held.since.timestamp() - time.time()) < 60
        child.tell()
        child.result()


@pytest.mark.slow
def test_greenlets_exclude_each_other_and_renew(redis):
    command = [sys.executable, "-m", "tests.locks.under_gevent", redis.url]
    output = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (output.stdout.strip(), output.stderr) == ("total=200 lost=False", "")


def hold_many(count):
    watcher.LONG_HOLD = 600  # Reports of stacks would be counted as renewals.
    leases = [distlock(f"name:{number}", ttl=2 * TTL).acquire() for number in range(count)]
    time.sleep(2.5 * TTL)
    tell((threading.active_count(), sum(lease.lost for lease in leases)))
    hear()


@pytest.mark.slow
def test_many_locks_share_one_thread_and_batch_their_renewals(spawn, start, settings):
    server = start(RedisServer())
    settings.CACHES = server.caches()
    assert spawn(hold_many, 3000).hear() == (3, 0)  # Its own, the renewer and the watcher.
    assert len(server.client.client_list()) == 3  # Ours, the holder's, and its renewer's.
    stats = server.client.info("commandstats")
    renewals = stats["cmdstat_pexpireat"]["calls"] - 3000
    renewal_calls = stats["cmdstat_evalsha"]["calls"] - 3000
    assert renewal_calls < renewals * 0.8


@pytest.mark.slow
def test_a_short_lease_does_not_cost_a_long_one_its_patience(proxy):
    with distlock("long", ttl=6):
        proxy.delay = 0.25  # Too slow for the short one's renewals.
        end = time.monotonic() + 6.5
        while time.monotonic() < end:
            with suppress(LockError), distlock("short", ttl=1):
                time.sleep(0.6)


def test_a_full_semaphore_refuses_without_reading_its_holders(redis):
    leases = [distlock("api", limit=300).acquire() for _ in range(300)]
    assert not is_free("api", limit=300)
    redis.client.config_resetstat()
    for _ in range(20):
        assert not is_free("api", limit=300)
        assert distlock("api").locked()
    reads = redis.client.info("commandstats").get("cmdstat_hgetall", {"calls": 0})
    assert reads["calls"] < 10  # One a second, for leases that have ended.
    leases.pop().release()
    assert is_free("api", limit=300)
    for lease in leases:
        lease.release()


def test_a_batch_keeps_its_order_though_redis_knows_only_its_last_script(redis):
    redis.client.script_flush()
    redis.client.script_load(scripts.RELEASE.source)
    holder = describe(os.getpid(), "exclusive", "thread", "site", "label")
    ask(Acquire("report", "cancelled", 600, 1, holder, None), Release("report", "cancelled"))
    assert is_free("report")
