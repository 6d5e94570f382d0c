"""`django_distlock.testing`, as a user's tests would use it: with no Redis server."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import transaction
from django.test import TestCase

from django_distlock import LockBusy, LockLost, distlock, held_locks
from django_distlock.testing import fake_locks
from tests.project.models import Account

pytestmark = pytest.mark.oldest


def test_it_records_names_whatever_the_cache(locks, settings):
    settings.CACHES = {"default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}}

    async def main():
        async with distlock("b"):
            pass

    with distlock("a", Account(pk=1)):
        assert len(held_locks()) == 2
    asyncio.run(main())
    assert locks.names == ["a", "project.account:1", "b"]
    locks.assert_locked("a", Account(pk=1))
    locks.assert_not_locked("c")
    with pytest.raises(AssertionError, match=r"\['c'\] were never locked"):
        locks.assert_locked("a", "c")
    with pytest.raises(AssertionError, match=r"\['a'\] were locked"):
        locks.assert_not_locked("a")


def test_a_pretended_holder_makes_callers_fail_without_waiting(locks):
    with locks.held_by_other("report"):
        assert distlock("report").locked()
        with pytest.raises(LockBusy):
            distlock("report", wait=None).acquire()
        locks.assert_not_locked("report")
    with distlock("report", wait=0):
        locks.assert_locked("report")


def test_threads_still_exclude_each_other(locks):
    total = [0]

    def add(_):
        with distlock("total"):
            seen = total[0]
            time.sleep(0.002)
            total[0] = seen + 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(20)))
    assert total == [20]


def test_losing_what_is_not_held_is_a_mistake(locks):
    with pytest.raises(AssertionError, match="not held"):
        locks.lose("report")


class UnderUnittest(TestCase):
    def setUp(self):
        self.locks = self.enterContext(fake_locks())

    def test_a_lost_lease_rolls_back(self):
        def work():
            with distlock("report") as lease, transaction.atomic():
                Account.objects.create()
                self.locks.lose("report")
                assert lease.lost

        with pytest.raises(LockLost) as caught:
            work()
        assert caught.value.rolled_back
        assert not Account.objects.exists()
        assert not distlock("report").locked()
