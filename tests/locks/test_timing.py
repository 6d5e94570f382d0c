"""Leases, waits and cool-downs, on a clock that the test steps.

``test_leases.py`` proves in real time that the threads do the same on Redis.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest

from django_distlock import LockBusy, LockLost, distlock, force_release, held_locks
from tests.support.holders import is_free, wait_for_waiters
from tests.support.waiting import PATIENCE


@pytest.fixture
def queue_for(clock):
    """Wait for a lock in a thread. The future gives the lease."""
    with ThreadPoolExecutor() as threads:

        def queue(name, **options):
            future = threads.submit(distlock(name, **options).acquire)
            wait_for_waiters(name, 1)
            return future

        yield queue
        clock.jump(10**6)


def test_work_that_takes_many_leases_keeps_the_lock(clock):
    with distlock("report", ttl=6) as lease:
        for _ in range(30):
            clock.advance(1)
            assert held_locks()[0].expires_in >= 3.9
        assert not lease.lost


def test_a_fixed_lease_is_lost_just_before_others_can_enter(clock):
    lease = distlock("report", ttl=10, renew=False).acquire()
    clock.advance(9.98)
    assert not lease.lost
    clock.advance(0.01)
    assert (lease.lost, is_free("report")) == (True, False)
    clock.advance(0.02)
    assert is_free("report")


def test_max_hold_ends_a_renewed_lease(clock):
    lease = distlock("report", ttl=3, max_hold=10).acquire()
    clock.advance(9.9)
    assert not lease.lost
    clock.advance(0.2)
    assert (lease.lost, is_free("report")) == (True, True)


@pytest.mark.parametrize(("pause", "is_lost"), [(19, False), (31, True)])
def test_only_a_pause_past_the_lease_loses_it(clock, pause, is_lost):
    lease = distlock("report").acquire()
    clock.jump(pause)
    clock.advance(20)
    assert lease.lost == is_lost
    force_release("report")
    clock.advance(10)


def test_a_holder_hears_of_a_force_release_within_a_third_of_its_lease(clock):
    lease = distlock("report", ttl=30).acquire()
    force_release("report")
    clock.advance(10.01)
    with pytest.raises(LockLost):
        lease.check()


def test_a_waiter_gives_up_when_its_wait_is_over(clock, queue_for):
    with distlock("report"):
        waiter = queue_for("report", wait=10)
        clock.advance(9.9)
        assert (waiter.done(), held_locks()[0].waiters) == (False, 1)
        clock.advance(0.2)
        assert isinstance(waiter.exception(PATIENCE), LockBusy)


def test_a_cool_down_is_not_renewed_and_a_waiter_enters_at_its_end(clock, queue_for):
    with distlock("digest", ttl=3, cooldown=10):
        waiter = queue_for("digest", wait=None)
    clock.advance(9.9)
    assert not waiter.done()
    clock.advance(0.2)
    waiter.result(PATIENCE).release()


def test_an_hourly_job_runs_each_hour_if_its_cool_down_leaves_room_for_the_run(clock):
    for _hour in range(3):
        with distlock("digest", wait=0, ttl=3600, cooldown=600):
            clock.jump(20 * 60)
        clock.jump(599)
        assert not is_free("digest")
        clock.jump(3600 - 20 * 60 - 599)


def test_a_detached_lease_is_not_renewed_and_a_resumed_one_is(clock):
    handles = [distlock(name, ttl=3).acquire().detach(ttl=10) for name in ("left", "resumed")]
    clock.advance(9)
    with distlock.resume(handles[1]) as lease:
        clock.advance(12)
        assert ([held.name for held in held_locks()], lease.lost) == (["resumed"], False)
    with pytest.raises(LockLost), distlock.resume(handles[0]):
        pytest.fail("entered")


def test_long_waits_are_logged_once_a_minute_for_each_label(clock, queue_for, caplog):
    def wait_for(name, seconds):
        with distlock(name, note="the import"):
            waiter = queue_for(name)
            clock.advance(seconds)
        waiter.result(PATIENCE).release()

    wait_for("order:0", 0.9)
    for name in ("order:1", "order:2", "order:3", "report"):
        wait_for(name, 1.5)
    clock.jump(60)
    wait_for("order:4", 2)
    facts = [(each.lock["label"], each.lock["count"]) for each in caplog.records]
    assert facts == [("order", 1), ("report", 1), ("order", 3)]
    assert "Waited 1.5 s for 'order:1'" in caplog.messages[0]
    assert "'the import'" in caplog.messages[0]
