"""DISTLOCK["REPLICAS"], and failovers behind one address."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from django_distlock import LockLost, LockUnavailable, distlock
from django_distlock._stores.redis import listener
from tests.production.helpers import (
    await_renewal,
    await_subscriber,
    holder_of,
    take_async,
    use_every_feature,
)
from tests.project.models import Account
from tests.support.holders import TTL, hold, is_free, leftovers, pass_through, wait_for_waiters
from tests.support.processes import hear, tell
from tests.support.proxy import Proxy
from tests.support.topologies import Replicated
from tests.support.waiting import PATIENCE, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.oldest]

UNACKNOWLEDGED = "Only 0 of the 1 required replicas"


@pytest.fixture
def pair(start, settings):
    pair = start(Replicated())
    settings.CACHES = pair.caches()
    settings.DISTLOCK = {"REPLICAS": 1}
    return pair


def test_no_wait_is_sent_by_default(pair, settings):
    settings.DISTLOCK = {}
    before = pair.primary.calls_of("wait")
    use_every_feature()
    assert pair.primary.calls_of("wait") == before


def test_an_acknowledged_lease_outlives_its_primary(pair, settings):
    (replica,) = pair.replicas
    with distlock("job"):
        pair.primary.stop()
        replica.client.replicaof("NO", "ONE")
        settings.CACHES, settings.DISTLOCK = replica.caches(), {}
        assert not is_free("job")


@pytest.mark.parametrize("take", [pass_through, take_async])
def test_an_unacknowledged_grant_is_undone(pair, take):
    with pair.replicas[0].frozen():
        with pytest.raises(LockUnavailable, match=UNACKNOWLEDGED):
            take("job", ttl=600)
        wait_until(lambda: leftovers(pair.primary) == [])
    assert is_free("job")


def test_an_unacknowledged_hand_off_is_undone(pair, spawn):
    lease = distlock("job").acquire()
    waiter = spawn(pass_through, "job", ttl=600)
    wait_for_waiters("job", 1)
    await_subscriber(pair.primary)
    with pair.replicas[0].frozen():
        lease.release()
        with pytest.raises(LockUnavailable, match=UNACKNOWLEDGED):
            waiter.result()
        wait_until(lambda: leftovers(pair.primary) == [])


def test_an_unacknowledged_resumption_does_not_run(pair):
    handle = distlock("job").acquire().detach()
    with pair.replicas[0].frozen(), pytest.raises(LockUnavailable, match=UNACKNOWLEDGED):
        distlock.resume(handle).acquire()


def test_unacknowledged_renewals_do_not_count(pair):
    lease = distlock("job", ttl=TTL).acquire()
    with pair.replicas[0].frozen():
        await_renewal("job")  # The primary has it.
        wait_until(lambda: lease.lost)
    with pytest.raises(LockLost):
        lease.release()


def test_a_lease_survives_a_short_absence_of_its_replica(pair, caplog):
    with distlock("job", ttl=2 * TTL) as lease:
        with pair.replicas[0].frozen():
            wait_until(lambda: UNACKNOWLEDGED in caplog.text)
        wait_until(lambda: lease.lost or holder_of("job").held_for > 2 * TTL)


def deposit(amount):
    with distlock("account", atomic=True):
        account = Account.objects.get()
        tell("read")
        hear()
        account.balance += amount
        account.save()


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_the_fence_stops_a_holder_that_the_new_primary_never_heard_of(
    pair, settings, database, spawn
):
    Account.objects.create()
    settings.DISTLOCK = {}
    (promoted,) = pair.replicas
    promoted.client.replicaof("NO", "ONE")
    stale = spawn(deposit, 1)
    assert stale.hear() == "read"
    settings.CACHES = promoted.caches()
    successor = spawn(deposit, 10)
    assert successor.hear() == "read"  # Two holders, and each one's Redis agrees.

    stale.tell()
    with pytest.raises(LockLost) as lost:
        stale.result()
    assert lost.value.rolled_back
    successor.tell()
    successor.result()
    assert Account.objects.get().balance == 10


class Endpoint(Proxy):
    """Like a managed service's DNS name: new connections go to the new primary."""

    def swap_roles(self, pair):
        old, new = pair.nodes
        old.await_replicas(1)
        pair.follow(new)
        self.target = new.address
        new.await_replicas(1)


@pytest.fixture
def endpoint(pair, start, settings):
    endpoint = start(Endpoint(pair.primary.port))
    settings.CACHES, settings.DISTLOCK = pair.primary.caches(endpoint.url), {}
    return endpoint


def test_connections_to_a_demoted_primary_are_all_replaced(pair, endpoint):
    old, new = pair.nodes
    with ThreadPoolExecutor() as threads:
        with distlock("job") as lease:
            waiter = threads.submit(pass_through, "job", wait=PATIENCE)
            await_subscriber(old)
            endpoint.swap_roles(pair)
            await_subscriber(new)
        assert waiter.result()[0] > lease.token


def test_a_subscription_left_on_a_replica_admits_nobody_without_a_lease(pair, endpoint, spawn):
    old, _ = pair.nodes
    waiter = spawn(subscribe_then_hold)
    await_subscriber(old)
    assert waiter.hear() == "idle"
    old.client.client_kill_filter(_type="normal")  # As Redis's idle timeout does.
    endpoint.swap_roles(pair)
    with distlock("job"):
        waiter.tell()
        wait_for_waiters("job", 1)
    token = waiter.hear()["job"]
    assert not is_free("job")
    assert holder_of("job").token == token


def subscribe_then_hold():
    subscribe()
    tell("idle")
    hear()
    hold("job")


def subscribe():
    with distlock("warm-up"), ThreadPoolExecutor() as threads:
        threads.submit(pass_through, "warm-up", wait=0.1).exception()


def test_a_subscription_left_on_a_replica_moves_in_the_end(pair, endpoint, monkeypatch):
    old, new = pair.nodes
    subscribe()
    await_subscriber(old)
    endpoint.swap_roles(pair)
    monkeypatch.setattr(listener, "_RECONNECT_AFTER", 1)
    await_subscriber(new)
