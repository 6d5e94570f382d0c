import asyncio
import json
import time
from contextlib import suppress

import pytest
from django.db import transaction

from django_distlock import LockError, LockLost, distlock, force_release, held_locks
from tests.support.holders import TTL, is_free, leftovers
from tests.support.processes import hear, tell
from tests.support.waiting import wait_until


def finish_under(handle):
    with distlock.resume(json.loads(handle)) as lease:
        time.sleep(1.5 * TTL)
        return lease.tokens, lease.lost, {held.pid for held in held_locks()}


@pytest.mark.slow
@pytest.mark.every_store
def test_another_process_resumes_and_renews(spawn, redis):
    lease = distlock("a", "b", ttl=TTL).acquire()
    handle = json.dumps(lease.detach(ttl=600))
    lease.release()
    assert [held.ttl for held in held_locks()] == [600, 600]
    child = spawn(finish_under, handle)
    assert child.result() == (lease.tokens, False, {child.pid})
    assert leftovers(redis) == []


def test_a_handle_is_resumed_once():
    handle = distlock("report").acquire().detach(ttl=600)
    lease = distlock.resume(handle).acquire()
    with pytest.raises(LockLost), distlock.resume(handle):
        pass
    lease.release()
    with pytest.raises(LockLost), distlock.resume(handle):
        pass


def test_a_handle_is_not_resumed_twice_by_reentry():
    handle = distlock("report").acquire().detach(ttl=600)
    with distlock.resume(handle), pytest.raises(LockLost), distlock.resume(handle):
        pass


def test_an_unresumed_lease_is_a_cool_down(clock):
    with distlock("sms", ttl=60) as lease:
        handle = lease.detach(ttl=1)
        assert not distlock("sms").owned()
    assert not is_free("sms")
    clock.jump(1.01)
    assert is_free("sms")
    with pytest.raises(LockLost), distlock.resume(handle):
        pass


@pytest.mark.parametrize("options", [{"shared": True}, {"limit": 2}], ids=str)
def test_the_kind_travels_with_the_handle(options):
    handle = distlock("doc", **options).acquire().detach()
    with distlock.resume(handle):
        assert is_free("doc", **options)
        assert not is_free("doc")


@pytest.mark.every_store
def test_a_partly_lost_lease_is_not_detached(redis):
    lease = distlock("a", "b").acquire()
    force_release("b")
    with pytest.raises(LockLost):
        lease.detach(ttl=600)
    assert leftovers(redis) == []


@pytest.mark.every_store
def test_a_partly_lost_handle_frees_the_rest(redis):
    handle = distlock("a", "b", "c").acquire().detach(ttl=600)
    force_release("b")
    with pytest.raises(LockLost), distlock.resume(handle):
        pass
    assert leftovers(redis) == []


def test_a_released_lease_is_not_detached():
    lease = distlock("report").acquire()
    lease.release()
    with pytest.raises(LockError, match="already"):
        lease.detach()


@pytest.mark.parametrize("handle", [None, "x", {}, {"distlock": 99}, {"distlock": 1, "leases": 5}])
def test_a_damaged_handle_is_refused(handle):
    with pytest.raises(ValueError, match="handle"):
        distlock.resume(handle)


def test_a_name_with_a_long_label_resumes():
    name = "x" * 201 + ":7"
    with distlock.resume(distlock(name).acquire().detach()) as lease:
        assert list(lease.tokens) == [name]


def test_extend_prolongs_every_name_and_keeps_the_handle():
    handle = distlock("a", "b").acquire().detach(ttl=100)
    distlock.extend(handle, ttl=600)
    assert [held.expires_in > 500 for held in held_locks()] == [True, True]
    asyncio.run(distlock.aextend(handle))
    assert [50 < held.expires_in <= 100 for held in held_locks()] == [True, True]
    with distlock.resume(handle) as lease:
        assert not lease.lost


def test_a_resumed_or_ended_lease_is_neither_extended_nor_released():
    handle = distlock("report").acquire().detach()
    with distlock.resume(handle):
        assert distlock.release(handle) is False
        with pytest.raises(LockLost):
            distlock.extend(handle, ttl=600)
    with pytest.raises(LockLost):
        distlock.extend(handle, ttl=600)
    assert is_free("report")


@pytest.mark.every_store
def test_release_frees_a_handle_once(redis):
    handle = distlock("a", "b").acquire().detach(ttl=600)
    assert distlock.release(handle) is True
    assert asyncio.run(distlock.arelease(handle)) is False
    assert leftovers(redis) == []


def test_keep_on_error_lets_a_retry_resume_the_handle():
    lease = distlock("a", "b", note="batch 9").acquire()
    handle = lease.detach(ttl=600)
    for _ in range(2):
        with suppress(KeyError), distlock.resume(handle, keep_on_error=True):
            with pytest.raises(LockLost):
                distlock.resume(handle, keep_on_error=True).__enter__()
            raise KeyError
        assert [(held.ttl, held.note) for held in held_locks()] == [(600, "batch 9")] * 2
    with distlock.resume(handle, keep_on_error=True) as resumed:
        assert resumed.tokens == lease.tokens
    assert held_locks() == []


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_keep_on_error_hands_back_after_a_rollback(database):
    handle = distlock("report").acquire().detach(ttl=600)
    with suppress(KeyError), transaction.atomic():
        with distlock.resume(handle, keep_on_error=True):
            pass
        raise KeyError
    assert distlock.release(handle) is True


def resume_and_stay(handle):
    with distlock.resume(handle, keep_on_error=True, ttl=TTL):
        tell()
        hear()


@pytest.mark.slow
def test_keep_on_error_does_not_survive_a_kill(spawn):
    handle = distlock("report").acquire().detach(ttl=600)
    child = spawn(resume_and_stay, handle)
    child.hear()
    child.kill()
    with pytest.raises(LockLost), distlock.resume(handle):
        pass
    wait_until(lambda: is_free("report"))
