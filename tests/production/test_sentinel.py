import time

import pytest

from django_distlock import LockUnavailable, distlock
from django_distlock._stores.redis.topology import sentinel
from tests.production.helpers import (
    await_renewal,
    await_subscriber,
    holder_of,
    outlast,
    use_every_feature,
)
from tests.support.holders import TTL, is_free, leftovers, pass_through, wait_for_waiters
from tests.support.topologies import SERVICE, Node, Sentinel, Watched
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.oldest]

NEVER = 600


@pytest.fixture
def watched(start, settings):
    """A primary that is never declared dead."""
    watched = start(Watched(down_after=NEVER))
    settings.CACHES = watched.caches()
    return watched


@pytest.mark.parametrize("pool", [{}, {"decode_responses": True, "protocol": 2}])
def test_everything_works(watched, settings, pool):
    settings.CACHES = watched.caches(CONNECTION_POOL_KWARGS=pool, SENTINEL_KWARGS=pool)
    use_every_feature()


def test_a_demoted_primary_is_dropped_before_the_failover_has_ended(start, settings):
    watched = start(Watched(replicas=2, down_after=NEVER))
    settings.CACHES = watched.caches()
    old, new, straggler = watched.nodes
    assert is_free("job")

    with straggler.frozen():
        assert watched.fail_over() is new
        time.sleep(sentinel._TRUSTED_FOR)
        with distlock("job"):
            assert leftovers(new)
            assert old.is_primary()
            assert not leftovers(old)


def by_hand(watched):
    return watched.fail_over()


def by_killing(watched):
    old = watched.primary
    old.stop()
    return watched.successor_of(old)


def by_freezing(watched):
    old = watched.primary
    old.freeze()
    return watched.successor_of(old)


@pytest.mark.parametrize(
    ("fail_over", "replicas"), [(by_hand, 0), (by_killing, 1), (by_freezing, 0)]
)
def test_holders_and_waiters_carry_on(start, settings, spawn, fail_over, replicas):
    watched = start(Watched(replicas=1 + replicas))
    settings.CACHES = watched.caches(SOCKET_TIMEOUT=1)
    settings.DISTLOCK = {"REPLICAS": replicas}
    with distlock("job", ttl=12) as lease:
        waiter = spawn(pass_through, "job")
        wait_for_waiters("job", 1)
        watched.primary.await_replicas(1 + replicas)

        new = fail_over(watched)
        await_subscriber(new)
        await_renewal("job")
        wait_for_waiters("job", 1)
        assert holder_of("job").token == lease.token
        assert not waiter.has_news()
    assert waiter.result()[0] > lease.token
    assert leftovers(new) == []


def test_leases_outlive_silent_sentinels(watched, settings):
    settings.CACHES = watched.caches([watched.sentinel] * 5)
    with distlock("job", ttl=TTL) as lease, watched.sentinel.frozen():
        outlast(lease, 2 * TTL)
        assert is_free("another job")


def test_a_silent_sentinel_is_passed_over(watched, start, settings):
    silent = start(Sentinel(watched.primary, NEVER))
    settings.CACHES = watched.caches([silent, watched.sentinel])
    with silent.frozen():
        assert is_free("job")


def test_a_sentinel_that_cannot_see_its_primary_is_passed_over(watched, start, settings):
    former_primary = start(Node())
    former_primary.stop()
    stale = start(Sentinel(former_primary, down_after=0.1))
    wait_until(lambda: stale.client.sentinel_masters()[SERVICE]["is_sdown"])
    settings.CACHES = watched.caches([stale, watched.sentinel])
    assert is_free("job")


def test_an_unknown_service_is_named(watched, settings):
    settings.CACHES = {"default": watched.caches()["default"] | {"LOCATION": "redis://typo/0"}}
    with pytest.raises(LockUnavailable, match="no primary for 'typo'"):
        is_free("job")
