import json
import time

import pytest

from django_distlock import LockError, LockLost, distlock, force_release, held_locks
from tests.support.holders import TTL, is_free, leftovers
from tests.support.waiting import wait_until


def finish_under(handle):
    with distlock.resume(json.loads(handle)) as lease:
        time.sleep(1.5 * TTL)
        return lease.tokens, lease.lost, {held.pid for held in held_locks()}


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


def test_an_unresumed_lease_is_a_cool_down():
    with distlock("sms", ttl=60) as lease:
        handle = lease.detach(ttl=1)
        assert not distlock("sms").owned()
    assert not is_free("sms")
    wait_until(lambda: is_free("sms"))
    with pytest.raises(LockLost), distlock.resume(handle):
        pass


@pytest.mark.parametrize("options", [{"shared": True}, {"limit": 2}], ids=str)
def test_the_kind_travels_with_the_handle(options):
    handle = distlock("doc", **options).acquire().detach()
    with distlock.resume(handle):
        assert is_free("doc", **options)
        assert not is_free("doc")


def test_a_partly_lost_lease_is_not_detached(redis):
    lease = distlock("a", "b").acquire()
    force_release("b")
    with pytest.raises(LockLost):
        lease.detach(ttl=600)
    assert leftovers(redis) == []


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
