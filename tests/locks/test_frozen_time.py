"""A user's test may stop the clock, or move it. Waits and renewals go on."""

import asyncio
import threading
from contextlib import nullcontext

import pytest
import time_machine
from freezegun import freeze_time

from django_distlock import LockBusy, distlock, held_locks
from django_distlock.testing import fake_locks
from tests.support.holders import TTL

FREEZERS = {
    "freezegun": freeze_time,
    "time-machine": lambda to: time_machine.travel(to, tick=False),
}


@pytest.fixture(params=FREEZERS)
def freeze(request):
    return FREEZERS[request.param]


@pytest.fixture(params=[nullcontext, fake_locks], ids=["store", "fake"], autouse=True)
def _locks(request, redis):
    with request.param():
        yield


def test_a_wait_ends_under_a_frozen_clock(freeze):
    async def wait():
        async with distlock("job", wait=0.05):
            pass

    lease = distlock("job").acquire()
    with freeze("2020-01-01"):
        with pytest.raises(LockBusy):
            distlock("job", wait=0.05).acquire()
        with pytest.raises(LockBusy):
            asyncio.run(wait())
    lease.release()


@pytest.mark.slow
def test_a_lease_is_renewed_under_a_frozen_clock(freeze):
    with freeze("2020-01-01"), distlock("job", ttl=TTL) as lease:
        while held_locks()[0].held_for < TTL * 1.1:
            threading.Event().wait(0.05)
        assert not lease.lost


def test_a_leap_in_time_ends_no_lease(freeze):
    with distlock("job") as lease, freeze("2100-01-01"):
        assert not lease.lost
        assert distlock("job").locked()
