from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest
from django.core.cache import cache
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from django_distlock import LockLost, LockUnavailable, distlock, force_release, held_locks
from django_distlock._lock import holders_of
from django_distlock._stores.redis.layout import Layout
from django_distlock.cluster import ConnectionFactory
from tests.production.acl import add_user, refusals
from tests.production.helpers import (
    await_renewal,
    await_subscriber,
    certificates,
    hand_over,
    holder_of,
    outlast,
    take_async,
    use_every_feature,
)
from tests.support.holders import TTL, hold, is_free, leftovers, pass_through, wait_for_waiters
from tests.support.proxy import Proxy
from tests.support.servers import free_port
from tests.support.topologies import SLOTS, Cluster, ClusterNode
from tests.support.waiting import PATIENCE, wait_until

pytestmark = [pytest.mark.oldest, pytest.mark.slow]

LAYOUT = Layout("distlock")


def slot_of(name):
    return key_slot(LAYOUT.stems[LAYOUT.place(name).bucket])


def name_on(cluster, node, stem="job"):
    names = (f"{stem} {number}" for number in count())
    return next(name for name in names if cluster.owner_of(slot_of(name)) is node)


def is_available(name):
    with suppress(LockUnavailable):
        return is_free(name)


@pytest.fixture(scope="module")
def shared_cluster(start_for_session):
    return start_for_session(Cluster())


@pytest.fixture
def cluster(shared_cluster, settings, monkeypatch):
    monkeypatch.setattr(ConnectionFactory, "_clusters", {})
    shared_cluster.settle()
    for node in shared_cluster.nodes:
        node.client.flushall()
        node.client.client_kill_filter(_type="pubsub")
    settings.CACHES = shared_cluster.caches()
    return shared_cluster


def test_locks_spread_over_the_shards(cluster):
    names = [f"job {number}" for number in range(100)]
    with distlock(names):
        assert [held.name for held in held_locks()] == sorted(names)
        assert all(len(leftovers(node)) > 20 for node in cluster.nodes)
    assert not any(leftovers(node) for node in cluster.nodes)


@pytest.mark.parametrize(
    ("shard", "pool"),
    [(0, {}), (1, {"protocol": 2, "decode_responses": True}), (2, {"retry_on_timeout": True})],
)
def test_everything_works_on_each_shard(cluster, settings, shard, pool):
    settings.CACHES = cluster.caches(CONNECTION_POOL_KWARGS=pool)
    use_every_feature(name_on(cluster, cluster.nodes[shard]))


def test_the_documented_acl_suffices(cluster, settings):
    for node in cluster.nodes:
        credentials = add_user(node, cluster=True)
    settings.CACHES = cluster.caches(**credentials)
    use_every_feature()
    await_subscriber(*cluster.nodes)
    assert [refusals(node) for node in cluster.nodes] == [set()] * 3


def test_the_alias_is_still_a_cache(cluster):
    values = {f"key {number}": [number] for number in range(30)}
    cache.set_many(values)
    assert all(node.client.dbsize() for node in cluster.nodes)
    assert cache.get_many([*values, "absent"]) == values
    assert sorted(cache.keys("key *")) == sorted(cache.iter_keys("key *")) == sorted(values)
    assert cache.add("count", 1)
    assert cache.incr("count") == 2
    assert cache.touch("count", 1000)
    assert cache.ttl("count") > 900
    with cache.lock("plain"):
        assert cache.get_or_set("count", 0) == 2
    assert cache.delete_pattern("key 1*") == 11
    assert cache.delete_many(["key 2", "key 3", "key 4"]) == 3
    cache.client.disconnect()
    cache.clear()
    assert not any(node.client.dbsize() for node in cluster.nodes)


def test_any_node_of_several_will_do(cluster, settings):
    first, second, _ = cluster.nodes
    name = name_on(cluster, second)
    settings.CACHES = cluster.caches([first.url, second.url])
    with first.frozen():
        assert is_free(name)


@pytest.mark.parametrize("was_reachable", [False, True])
def test_an_unreachable_cluster(cluster, start, settings, was_reachable):
    node = start(ClusterNode(node_timeout=600))
    node.cluster("ADDSLOTS", *range(SLOTS))
    settings.CACHES = cluster.caches(
        node.url, IGNORE_EXCEPTIONS=True, CONNECTION_POOL_KWARGS={"retry": Retry(NoBackoff(), 0)}
    )
    if was_reachable:
        cache.get("key")
    node.stop()
    assert cache.get("key", "default") == "default"
    assert cache.get_many(["a", "b"]) == {}
    cache.set_many({"a": 1, "b": 2})
    with pytest.raises(LockUnavailable, match="the cluster was not found"):
        is_free("job")


def test_a_blocking_pool_with_a_timeout(cluster, settings):
    settings.CACHES = cluster.caches(
        CONNECTION_POOL_CLASS="redis.BlockingConnectionPool",
        CONNECTION_POOL_KWARGS={"max_connections": 5, "timeout": 1},
    )
    hand_over()
    assert cache.get_or_set("key", 1) == 1


def test_the_cache_logs_in_as_its_user(cluster, settings):
    for node in cluster.nodes:
        node.client.execute_command("ACL SETUSER shop on >secret ~* +@all")
    settings.CACHES = cluster.caches(USERNAME="shop", PASSWORD="secret")
    assert cache.get_or_set("key", 1) == 1


def test_every_node_gets_a_new_address(cluster, start, settings):
    before, after = (start(Cluster(shards=1)).nodes[0] for _ in range(2))
    endpoint = start(Proxy(before.port))
    settings.CACHES = cluster.caches(
        endpoint.url,
        IGNORE_EXCEPTIONS=True,
        CONNECTION_POOL_KWARGS={"retry": Retry(NoBackoff(), 0)},
    )
    for node in (before, after):  # Alone in its cluster, a node does not know its own address.
        node.client.config_set("cluster-announce-ip", "127.0.0.1")
    assert is_free("job")
    assert cache.set("key", 1)

    before.stop()
    endpoint.target = after.address

    wait_until(lambda: is_available("job"))
    wait_until(lambda: cache.set("key", 2))
    assert after.client.exists(cache.make_key("key"))


def test_nodes_that_name_no_host_are_where_they_were_found(cluster, start, settings):
    first = cluster.nodes[0]
    endpoint = start(Proxy(first.port))
    endpoint.reply_rewrites = {b"$9\r\n127.0.0.1\r\n": b"$-1\r\n"}
    settings.CACHES = cluster.caches(endpoint.url)
    assert all(is_free(name_on(cluster, node)) for node in cluster.nodes)


@pytest.mark.parametrize(("host", "is_trusted"), [("127.0.0.1", True), ("example.com", False)])
def test_tls_checks_the_host_name_if_told_to(start, settings, tmp_path, host, is_trusted):
    server_options, tls = certificates(tmp_path, host)
    port = free_port()
    cluster = start(Cluster(shards=1, options=("--tls-port", port, *server_options)))
    cluster.nodes[0].client.config_set("cluster-announce-port", port)
    options = tls | {"ssl_check_hostname": True}
    settings.CACHES = cluster.caches(f"rediss://127.0.0.1:{port}", CONNECTION_POOL_KWARGS=options)
    if is_trusted:
        hand_over()
    else:
        with pytest.raises(LockUnavailable, match="certificate verify failed"):
            is_free("job")


def test_a_slot_without_a_shard_is_an_outage_until_it_gets_one(start, settings):
    cluster = start(Cluster(shards=1))
    (node,) = cluster.nodes
    node.cluster("DELSLOTS", slot_of("job"))
    settings.CACHES = cluster.caches()
    with pytest.raises(LockUnavailable, match="no shard serves the lock's slot"):
        is_free("job")
    assert is_free("other job")
    node.cluster("ADDSLOTS", slot_of("job"))
    wait_until(lambda: is_available("job"))


def test_holders_and_waiters_follow_a_slot(cluster, spawn):
    source, target, _ = cluster.nodes
    name = name_on(cluster, source)
    lease = distlock(name, ttl=2 * TTL).acquire()
    waiter = spawn(hold, name, wait=None)
    wait_for_waiters(name, 1)
    with cluster.moving(slot_of(name), target):
        pass
    assert leftovers(source) == []
    await_renewal(name)
    assert force_release(name, lease.token)
    assert waiter.hear()[name] == holder_of(name).token
    with pytest.raises(LockLost):
        lease.release()


def test_calls_wait_while_their_own_slot_is_migrating(cluster, settings):
    source, target, _ = cluster.nodes
    name = name_on(cluster, source)
    settings.CACHES = cluster.caches(SOCKET_TIMEOUT=PATIENCE)
    with ThreadPoolExecutor() as threads:
        with cluster.moving(slot_of(name), target):
            source.client.config_resetstat()
            caller = threads.submit(pass_through, name)
            wait_until(lambda: "errorstat_ASK" in source.client.info("errorstats"))
            assert is_free(next(other for other in "abc" if slot_of(other) != slot_of(name)))
            assert not caller.done()
        caller.result()


def test_a_migration_that_outlasts_the_socket_timeout_is_an_outage(cluster, settings):
    source, target, _ = cluster.nodes
    name = name_on(cluster, source)
    settings.CACHES = cluster.caches(SOCKET_TIMEOUT=0.5)
    with cluster.moving(slot_of(name), target), pytest.raises(LockUnavailable, match="migrating"):
        is_free(name)


def test_a_release_that_a_migration_cuts_short_is_no_loss(cluster, spawn):
    """When all its keys exist, the script starts, and fails once it deletes one."""
    source, target, _ = cluster.nodes
    name = name_on(cluster, source)
    lease = distlock(name, ttl=10 * PATIENCE).acquire()  # So that only the script can delete it.
    waiter = spawn(pass_through, name)
    wait_for_waiters(name, 1)
    source.client.set(LAYOUT.swept(LAYOUT.place(name)), "")  # As a crowd of holders leaves it.
    with ThreadPoolExecutor() as threads:
        with cluster.moving(slot_of(name), target):
            release = threads.submit(lease.release)
            wait_until(lambda: not any(":holders:" in key for key in leftovers(source)))
        release.result()
    assert waiter.result()[0] > lease.token


def test_silent_shards_cost_only_their_own_leases(cluster, spawn):
    *silent, healthy = cluster.nodes
    name, *doomed_names = (name_on(cluster, node) for node in (healthy, *silent))
    doomed = distlock(doomed_names, ttl=TTL).acquire()
    lease = distlock(name, ttl=TTL).acquire()
    waiter = spawn(pass_through, name)
    wait_for_waiters(name, 1)
    with silent[0].frozen(), silent[1].frozen():
        outlast(lease, 2 * TTL)
        assert doomed.lost
        with pytest.raises(LockUnavailable, match="has stopped answering"):
            take_async(doomed_names[0])
        lease.release()
        assert waiter.result()[0] > lease.token
        assert take_async(name)
    with pytest.raises(LockLost):
        doomed.release()
    wait_until(lambda: all(is_available(name) for name in doomed_names))


def test_a_dead_shard_costs_only_its_own_leases(cluster):
    dead = cluster.owner_of_key(LAYOUT.stems[0].decode())  # Where a process subscribes first.
    survivors = [node for node in cluster.nodes if node is not dead]
    name = name_on(cluster, survivors[0])
    doomed = distlock(name_on(cluster, dead), ttl=TTL).acquire()
    dead.stop()
    try:
        with ThreadPoolExecutor() as threads:
            with distlock(name, ttl=TTL) as lease:
                waiter = threads.submit(pass_through, name, wait=PATIENCE)
                await_subscriber(*survivors)
                outlast(lease, 1.5 * TTL)
            assert waiter.result()[0] > lease.token
        with pytest.raises(LockLost):
            doomed.release()
    finally:
        dead.start()


def test_a_silent_shards_many_leases_do_not_crowd_out_another(cluster):
    def renewed_after():
        (held,) = holders_of([name])
        return held.held_for + held.expires_in - ttl

    silent, healthy, _ = cluster.nodes
    name, doomed_names = name_on(cluster, healthy), [name_on(cluster, silent, n) for n in range(60)]
    doomed = distlock(doomed_names, ttl=(ttl := 4 * TTL)).acquire()
    with distlock(name, ttl=ttl), silent.frozen():
        wait_until(lambda: renewed_after() > 0.01)
        assert renewed_after() < 0.9 * ttl  # Not only once the others are lost.
    wait_until(lambda: is_available(name_on(cluster, silent)))
    with suppress(LockLost):
        doomed.release()


def test_a_shard_fails_over(start, settings, spawn):
    cluster = start(Cluster(node_timeout=1.5))
    other, _, primary = cluster.nodes
    name, unreplicated = name_on(cluster, primary), name_on(cluster, other)
    replica = cluster.add_replica(primary)
    settings.CACHES, settings.DISTLOCK = cluster.caches(SOCKET_TIMEOUT=1), {"REPLICAS": 1}
    assert is_free(name)
    with pytest.raises(LockUnavailable, match="Only 0 of the 1"):
        is_free(unreplicated)

    settings.DISTLOCK = {}
    with distlock(name, ttl=15) as lease:
        waiter = spawn(hold, name, wait=None)
        wait_for_waiters(name, 1)
        cluster.await_replica_of(primary)
        primary.freeze()
        wait_until(replica.is_primary)
        wait_until(lambda: cluster.owner_of(slot_of(name)) is replica)
        await_renewal(name)
        assert holder_of(name).token == lease.token
        assert not waiter.has_news()
    assert waiter.hear()[name] > lease.token
    assert force_release(name)
