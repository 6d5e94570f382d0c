import asyncio
from contextlib import suppress

import pytest
from django.db import transaction

from django_distlock import LockBusy, LockLost, distlock, force_release, held_locks
from tests.support.holders import TTL, is_free, pass_through, wait_for_waiters

ON_SQLITE = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def cooling():
    return [(held.name, held.ttl) for held in held_locks() if held.cooldown]


def test_it_starts_when_the_block_succeeds():
    with distlock("digest", cooldown=3600):
        assert cooling() == []
    assert cooling() == [("digest", 3600)]
    assert not distlock("digest").owned()
    with pytest.raises(LockBusy, match="a cool-down for another"), distlock("digest", wait=0):
        pytest.fail("entered")


def test_an_exception_starts_none():
    with suppress(KeyError), distlock("digest", cooldown=3600):
        raise KeyError
    assert is_free("digest")


def test_a_lost_lease_starts_none():
    with pytest.raises(LockLost), distlock("digest", cooldown=3600):
        force_release("digest")
    assert is_free("digest")


@pytest.mark.slow
def test_a_waiter_enters_when_it_is_over(spawn):
    with distlock("digest", cooldown=TTL) as lease:
        waiter = spawn(pass_through, "digest")
        wait_for_waiters("digest", 1)
    assert waiter.result()[0] - lease.token >= TTL * 1e6


def test_a_decorated_coroutine_runs_once():
    @distlock("digest", wait=0, cooldown=3600, on_busy=lambda: "skipped")
    async def send():
        return "sent"

    assert [asyncio.run(send()) for _ in range(2)] == ["sent", "skipped"]


def test_it_takes_one_place_of_a_semaphore():
    for _ in range(2):
        with distlock("sms", limit=2, cooldown=3600, wait=0):
            pass
    assert not is_free("sms", limit=2)


def test_a_lease_by_hand_cannot_have_one():
    with pytest.raises(TypeError, match="need a block"):
        distlock("digest", cooldown=5).acquire()


@ON_SQLITE
def test_it_waits_for_the_commit(database):
    with transaction.atomic():
        with distlock("digest", cooldown=3600):
            pass
        assert cooling() == []
        with pytest.raises(LockBusy), distlock("digest", cooldown=3600):
            pytest.fail("ran twice in one transaction")
    assert cooling() == [("digest", 3600)]


@ON_SQLITE
@pytest.mark.parametrize("atomic", [False, True])
def test_a_rollback_cancels_it(database, atomic):
    with suppress(KeyError), transaction.atomic():
        with distlock("digest", cooldown=3600, atomic=atomic):
            pass
        raise KeyError
    assert is_free("digest")


@ON_SQLITE
def test_so_does_the_rollback_of_its_savepoint(database):
    with transaction.atomic():
        with suppress(KeyError), transaction.atomic():
            with distlock("undone", cooldown=3600):
                pass
            raise KeyError
        with distlock("done", cooldown=3600):
            pass
        with suppress(KeyError), transaction.atomic():
            raise KeyError
    assert cooling() == [("done", 3600)]


@ON_SQLITE
def test_a_fenced_block_has_one_only_if_it_commits(database):
    with distlock("undone", cooldown=3600, atomic=True):
        transaction.set_rollback(True)
    with distlock("done", cooldown=3600, atomic=True):
        pass
    assert cooling() == [("done", 3600)]
