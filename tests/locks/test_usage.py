"""The context manager, leases by hand, and re-entry."""

import inspect
import os
import pickle
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from django_distlock import (
    LockBusy,
    LockError,
    LockLost,
    LockUnavailable,
    distlock,
    force_release,
    held_locks,
)
from tests.support.holders import TTL, hold, is_free, leftovers
from tests.support.waiting import wait_until


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.mark.every_store
def test_a_block_holds_the_lock_and_leaves_nothing(redis):
    lock = distlock("report")
    with lock as lease:
        assert (lock.locked(), lock.owned(), lease.lost) == (True, True, False)
        assert in_thread(lambda: (lock.locked(), lock.owned())) == (True, False)
        assert not is_free("report")
    assert (lock.locked(), lock.owned(), lease.lost) == (False, False, False)
    assert leftovers(redis) == []


def test_the_holder_is_recorded():
    with distlock("order:7", ttl=timedelta(minutes=1)) as lease:
        (held,), line = held_locks(), inspect.currentframe().f_lineno - 1
    assert (held.name, held.token, held.kind) == ("order:7", lease.token, "exclusive")
    assert (held.host, held.pid, held.thread) == (socket.gethostname(), os.getpid(), "MainThread")
    assert (held.label, held.ttl, held.waiters) == ("order", 60, 0)
    assert held.site == f"{__file__}:{line}"


def test_busy_names_the_lock_and_its_holder(spawn):
    holder = spawn(hold, "report")
    holder.hear()
    with pytest.raises(LockBusy, match=f"'report'.* pid {holder.pid}.*holders.py") as caught:
        distlock("report", wait=0.05).acquire()
    assert caught.value.name == "report"
    assert held_locks()[0].waiters == 0


def test_attempt_gives_none_when_busy():
    attempt = distlock("sync").attempt()
    other = distlock("sync").acquire()
    with attempt as lease:
        assert lease is None
    other.release()
    with attempt as lease:
        assert lease.token > other.token
    assert is_free("sync")


def test_the_bodys_exception_is_never_masked():
    def fail_after_loss():
        with distlock("report"):
            force_release("report")
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        fail_after_loss()


@pytest.mark.every_store
def test_tokens_rise_even_after_the_store_lost_its_data(redis):
    tokens = []
    for round_number in range(50):
        with distlock("report") as lease:
            tokens.append(lease.token)
        if round_number % 10 == 0:
            redis.wipe()
    assert tokens == sorted(set(tokens))


def test_tokens_rise_while_the_clock_is_behind(redis):
    with distlock("report") as lease:
        future = lease.token + 3_600_000_000
    redis.client.set(redis.client.keys("*token")[0], future)
    for step in (1, 2):
        with distlock("report") as lease:
            assert lease.token == future + step


@pytest.mark.parametrize(
    "name", ["a b", "{x}", "*?[", "a\nb\r\n", "\0", "\ud800", "日本語🔒", "é" * 1000, "x:queued"]
)
def test_any_text_is_a_name(name):
    with distlock(name):
        assert not is_free(name)
        assert is_free(name[:-1] + "other"[0])
        assert [held.name for held in held_locks(name[:3])] == [name]


def test_search_is_plain_text_in_any_case():
    with distlock("Report:1", "report:*", "other"):
        assert [held.name for held in held_locks("REPORT")] == ["Report:1", "report:*"]
        assert [held.name for held in held_locks("*")] == ["report:*"]


def test_reentry_keeps_the_first_lease():
    lock = distlock("report", ttl=60)
    with lock as outer:
        with lock as same, distlock("report", ttl=1, wait=0) as inner:
            assert outer.token == same.token == inner.token
        assert held_locks()[0].ttl == 60
        with pytest.raises(LockBusy):
            in_thread(distlock("report", wait=0).__enter__)
    assert is_free("report")


def test_reentering_a_lost_lease_raises():
    def reenter():
        with distlock("report", ttl=TTL) as lease:
            force_release("report")
            wait_until(lambda: lease.lost)
            with pytest.raises(LockLost), distlock("report"):
                pytest.fail("entered")

    with pytest.raises(LockLost):
        reenter()


def test_one_object_is_shared_by_threads():
    lock, inside, overlaps = distlock("report", wait=None), threading.Lock(), []

    def work(_):
        with lock:
            overlaps.append(not inside.acquire(blocking=False))
            lock.locked()
            inside.release()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(200)))
    assert overlaps == [False] * 200


def test_a_lease_by_hand_is_independent_and_any_thread_releases_it():
    lease = distlock("report").acquire()
    with pytest.raises(LockBusy), distlock("report", wait=0):
        pass
    in_thread(lease.release)
    successor = distlock("report", wait=0).acquire()
    lease.release()
    assert not is_free("report")
    successor.release()


def test_releasing_a_lost_lease_raises_once():
    lease = distlock("report").acquire()
    assert not force_release("report", token=lease.token + 1)
    assert force_release("report", token=lease.token)
    assert not force_release("report")
    with pytest.raises(LockLost):
        lease.release()
    lease.release()
    assert lease.lost


@pytest.mark.every_store
def test_a_dropped_lease_warns_and_expires(redis):
    def drop_a_lease():
        distlock("report", ttl=TTL).acquire()
        # If the renewer is looking at the lease, the warning comes when it has done so.
        wait_until(lambda: not held_locks())

    with pytest.warns(ResourceWarning, match="'report' was never released"):
        drop_a_lease()


@pytest.mark.filterwarnings("error")
def test_a_dropped_fixed_lease_is_quiet(caplog):
    distlock("report", renew=False).acquire()
    assert not is_free("report")
    assert caplog.text == ""


@pytest.mark.parametrize("options", [{"ttl": 1, "renew": False}, {"max_hold": 1}])
def test_a_limited_lease_ends(options, clock):
    lease = distlock("report", **options).acquire()
    clock.advance(1.01)
    assert (is_free("report"), lease.lost) == (True, True)


@pytest.mark.parametrize(
    "error", [LockBusy("a", "b"), LockLost("a", True), LockUnavailable("down"), LockError("x")]
)
def test_errors_pickle(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_a_note_is_shown_with_its_holder():
    @distlock("export", note="for team {team}")
    def export(team):
        with pytest.raises(LockBusy, match="for team 7"):
            distlock("export", wait=0).acquire()
        return [held.note for held in held_locks()]

    assert export(7) == ["for team 7"]
    with distlock("export", note="{as it is}\n"):
        assert [held.note for held in held_locks()] == ["{as it is}\n"]
