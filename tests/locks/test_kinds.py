"""Shared locks and semaphores."""

import pytest

from django_distlock import LockError, LockLost, distlock, force_release, held_locks
from tests.support.holders import TTL, hold, is_free, leftovers, wait_for_waiters


@pytest.mark.every_store
def test_readers_share_and_a_writer_is_alone(redis):
    readers = [distlock("doc", shared=True).acquire() for _ in range(3)]
    assert [held.kind for held in held_locks()] == ["shared"] * 3
    assert not is_free("doc")
    assert not is_free("doc", limit=10)
    for reader in readers:
        reader.release()
    with distlock("doc"):
        assert not is_free("doc", shared=True)
        assert not is_free("doc", limit=10)
    assert leftovers(redis) == []


def test_readers_and_writers_go_in_arrival_order(spawn):
    with distlock("doc", shared=True):
        writer = spawn(hold, "doc", wait=None)
        wait_for_waiters("doc", 1)
        assert not is_free("doc", shared=True)
        readers = [spawn(hold, "doc", shared=True, wait=None) for _ in range(2)]
        wait_for_waiters("doc", 3)
    writer.hear()
    assert [held.pid for held in held_locks()] == [writer.pid]
    writer.tell()
    assert all(reader.hear() for reader in readers)


def test_readers_enter_when_the_writer_ahead_of_them_gives_up(spawn):
    with distlock("doc", shared=True):
        spawn(hold, "doc", wait=1.5)
        wait_for_waiters("doc", 1)
        assert spawn(hold, "doc", shared=True).hear()


def test_each_caller_brings_its_own_limit():
    leases = [distlock("api", limit=1).acquire(), distlock("api", limit=2, wait=0).acquire()]
    assert [is_free("api", limit=limit) for limit in (1, 2, 3)] == [False, False, True]
    assert not is_free("api")
    for lease in leases:
        lease.release()


def test_a_dead_holder_frees_only_its_own_place(spawn):
    doomed = spawn(hold, "api", limit=2, ttl=TTL)
    doomed.hear()
    with distlock("api", limit=2, ttl=TTL) as mine:
        doomed.kill()
        successor = distlock("api", limit=2).acquire()
        assert [held.token for held in held_locks()] == [mine.token, successor.token]
        successor.release()


@pytest.mark.parametrize("ttls", [(60, 3600), (3600, 60)])
def test_the_keys_last_as_long_as_the_longest_lease(redis, ttls):
    for ttl in ttls:
        distlock("doc", shared=True, ttl=ttl, renew=False).acquire()
    index, holders = (redis.client.keys(pattern)[0] for pattern in ("*index", "*holders*"))
    assert redis.client.ttl(holders) > 3000
    assert redis.client.zscore(index, "doc") / 1000 > redis.client.time()[0] + 3000


def test_force_release_takes_one_holder_or_all():
    first, second, third = (distlock("doc", shared=True).acquire() for _ in range(3))
    assert force_release("doc", second.token)
    assert [held.token for held in held_locks()] == [first.token, third.token]
    assert force_release("doc")
    for lease in (first, second, third):
        with pytest.raises(LockLost):
            lease.release()


@pytest.mark.parametrize(
    ("outer", "inner"),
    [({}, {"shared": True}), ({}, {"limit": 2}), ({"shared": True},) * 2, ({"limit": 2},) * 2],
)
def test_reentry_takes_no_second_place(outer, inner):
    with distlock("doc", **outer), distlock("doc", wait=0, **inner):
        assert len(held_locks()) == 1


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        ({"shared": True}, {}),
        ({"shared": True}, {"limit": 2}),
        ({"limit": 2}, {}),
        ({"limit": 1}, {}),
        ({"limit": 2}, {"limit": 1}),
    ],
)
def test_an_upgrade_fails_at_once(outer, inner):
    with distlock("doc", **outer):
        with pytest.raises(LockError, match="upgraded"), distlock("doc", wait=None, **inner):
            pass
        assert distlock("doc").owned()
