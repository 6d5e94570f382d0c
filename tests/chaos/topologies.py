"""Where the locks live during a run, each with the faults that suit it.

A fault takes the crew whose locks it aims at, and returns once the servers are healthy again.
"""

import time
from contextlib import suppress

import redis
from django.db import connection
from redis.crc import key_slot

from django_distlock._stores.redis.layout import Layout
from tests.chaos.faults import overtaken_holder
from tests.chaos.worker import TTL
from tests.support.servers import PostgresServer
from tests.support.topologies import SERVICE, Cluster, Deployment, Node, Sentinel, Watched
from tests.support.waiting import wait_until


class Topology(Deployment):
    server = PostgresServer  # The kind that has the accounts.

    def __init__(self, database):
        self.database = database

    def start(self):
        pass

    def faults(self):
        return [self.cut_database_connections]

    def cut_database_connections(self, crew):
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                " WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
            )


class OnRedis(Topology):
    def settings(self):
        return {"CACHES": self.servers.caches(SOCKET_TIMEOUT=1)}

    def faults(self):
        own = [self.cut_redis_connections, self.flush_redis, self.restart_redis_empty]
        return super().faults() + own

    def heal(self):
        pass

    def cut_redis_connections(self, crew):
        for kind in ("normal", "pubsub"):
            self.primary_for(crew).client.client_kill_filter(_type=kind)

    def flush_redis(self, crew):
        with overtaken_holder(crew):
            self.primary_for(crew).client.flushall()
            self.primary_for(crew).client.script_flush()

    def restart_redis_empty(self, crew):
        with overtaken_holder(crew):
            primary = self.primary_for(crew)
            primary.stop()
            primary.start()
        self.heal()


class OneRedis(OnRedis):
    def start(self):
        self.servers = self.add(Node())

    def primary_for(self, crew):
        return self.servers

    def faults(self):
        return [*super().faults(), self.stop_redis]

    def stop_redis(self, crew):
        with self.servers.frozen():
            time.sleep(1.3 * TTL)


class WithFailover(OnRedis):
    def faults(self):
        return [*super().faults(), self.fail_over_by_hand, self.kill_primary, self.stop_primary]

    def kill_primary(self, crew):
        primary = self.primary_for(crew)
        primary.stop()
        self.await_successor(primary)
        primary.start()
        self.heal()

    def stop_primary(self, crew):
        """It comes back believing that it is still the primary, and answers what it was asked."""
        primary = self.primary_for(crew)
        with primary.frozen():
            self.await_successor(primary)
            time.sleep(0.5)
        time.sleep(0.2)
        self.heal()


class OneSentinel(WithFailover):
    """It needs no election, and so acts in a known time."""

    def start(self):
        self.servers = self.add(Watched())

    def primary_for(self, crew):
        return self.servers.primary

    def await_successor(self, old):
        self.servers.successor_of(old)

    def heal(self):
        self.servers.heal()

    def fail_over_by_hand(self, crew):
        """For a while two primaries grant locks, with every worker running."""
        self.servers.fail_over()
        time.sleep(0.5)
        self.heal()


class ThreeSentinels(OneSentinel):
    def start(self):
        super().start()
        watched = self.servers
        others = [self.add(Sentinel(watched.primary, down_after=1.0)) for _ in range(2)]
        self.sentinels = [watched.sentinel, *others]
        for sentinel in self.sentinels:
            # A split vote is repeated after twice this timeout.
            options = ("quorum", 2, "failover-timeout", 2000)
            sentinel.client.execute_command("SENTINEL", "SET", SERVICE, *options)
        self.heal()

    def settings(self):
        return {"CACHES": self.servers.caches(self.sentinels, SOCKET_TIMEOUT=1)}

    def faults(self):
        return [*super().faults(), self.kill_sentinel]

    def heal(self):
        def agree(*keys):
            views = [each.client.sentinel_masters()[SERVICE] for each in self.sentinels]
            wanted = {"port": views[0]["port"], "flags": "master"}
            wanted |= {"num-other-sentinels": 2, "num-slaves": 1}
            return all(view[key] == wanted[key] for view in views for key in keys)

        wait_until(lambda: agree("port", "flags"), interval=0.05)
        super().heal()
        wait_until(lambda: agree("port", "num-other-sentinels", "num-slaves"), interval=0.05)

    def kill_sentinel(self, crew):
        """The one that clients ask first, just as they have to ask."""
        primary, sentinel = self.primary_for(crew), self.sentinels[0]
        sentinel.stop()
        primary.client.client_kill_filter(_type="normal")
        time.sleep(0.5)
        sentinel.start()
        self.heal()


class ThreeShards(WithFailover):
    """A Cluster with a replica for each shard."""

    def start(self):
        self.servers = self.add(Cluster(node_timeout=1))
        for primary in list(self.servers.nodes):
            self.servers.add_replica(primary)
        self.heal()

    def faults(self):
        return [*super().faults(), self.lose_shard, self.move_slot]

    def primary_for(self, crew):
        return self.servers.owner_of(self._slot_for(crew))

    def await_successor(self, old):
        others = [node for node in self.servers.nodes if node is not old]
        wait_until(lambda: all(port != old.port for _, _, port, _ in others[0].slot_map()))

    def heal(self):
        def healed():
            with suppress(redis.RedisError):
                nodes = self.servers.nodes
                maps = [[row[:3] for row in node.slot_map()] for node in nodes]
                links = [
                    node.client.info("replication").get("master_link_status") for node in nodes
                ]
                suspects = any("fail" in str(node.cluster("NODES")) for node in nodes)
                return maps.count(maps[0]) == 6 and links.count("up") == 3 and not suspects

        wait_until(healed, interval=0.1)

    def fail_over_by_hand(self, crew):
        """The replica takes over without asking, so it may lack the latest leases."""
        primary = self.primary_for(crew)
        self._replica_of(primary).cluster("FAILOVER", "TAKEOVER")
        self.await_successor(primary)
        self.heal()

    def lose_shard(self, crew):
        """The primary and its replica both die, and come back empty."""
        shard = [primary := self.primary_for(crew), self._replica_of(primary)]
        for node in shard:
            node.stop()
        time.sleep(TTL)
        for node in shard:
            node.start()
        self.heal()

    def move_slot(self, crew):
        source = self.primary_for(crew)
        target = next(n for n in self.servers.nodes if n is not source and n.is_primary())
        with self.servers.moving(self._slot_for(crew), target):
            time.sleep(0.3)
        self.heal()

    def _slot_for(self, crew):
        return key_slot(Layout("distlock").place(f"project.account:{crew.accounts[0]}").keys[0])

    def _replica_of(self, primary):
        def follows(node):
            return node.client.info("replication").get("master_port") == primary.port

        return next(filter(follows, self.servers.nodes))
