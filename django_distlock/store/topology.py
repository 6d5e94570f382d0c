"""Which server holds a bucket, and how to connect to it.

The cache alias supplies addresses, credentials and TLS. The connections are our own, because
django-redis shares its pools by URL, caps them, and may close connections that are in use.
"""

import time
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string
from django_redis.cache import RedisCache
from django_redis.client import ShardClient
from django_redis.pool import get_connection_factory
from redis import ConnectionPool, RedisError
from redis.backoff import NoBackoff
from redis.cluster import RedisCluster
from redis.exceptions import RedisClusterException
from redis.retry import Retry
from redis.sentinel import SentinelConnectionPool

from django_distlock.store.layout import Layout

# redis-py's connection classes are only partly annotated.
Connection = Any

# What redis-py raises when a server cannot be reached or refuses a command.
FAILURES = (RedisError, RedisClusterException, OSError)

DEFAULT_TIMEOUT = 5.0
DISCOVERY_TIMEOUT = 0.5


class Topology:
    """A single primary, and the base of the others."""

    # Whether PUBLISH's reply tells if a waiting process is still there.
    counts_subscribers = True

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self.timeout: float = pool.connection_kwargs.get("socket_timeout") or DEFAULT_TIMEOUT

    def locate(self, bucket: int) -> Hashable:
        return None

    def is_current(self, node: Hashable) -> bool:
        return True

    def refresh(self) -> None:
        """Look for the servers again, after a failure."""

    def connect(self, node: Any, timeout: float) -> Connection:
        connection = self._new_connection(self._pool, timeout)
        connection.connect()
        return connection

    def _new_connection(self, pool: ConnectionPool, timeout: float) -> Connection:
        connect_timeout = pool.connection_kwargs.get("socket_connect_timeout") or timeout
        # A link retries by its own rules, since it must know when a script may have run twice.
        ours = {
            "socket_timeout": timeout,
            "socket_connect_timeout": min(connect_timeout, timeout),
            "decode_responses": False,
            "health_check_interval": 0,
            "retry": Retry(NoBackoff(), 0),
        }
        return pool.connection_class(**pool.connection_kwargs | ours)


class SentinelTopology(Topology):
    """A demoted primary accepts writes for seconds, so Sentinel is asked again while in use."""

    RECHECK = 0.25

    def __init__(self, pool: SentinelConnectionPool) -> None:
        super().__init__(pool)
        self._sentinel, self._service = pool.sentinel_manager, pool.service_name
        self._primary: Hashable = None
        self._next_check = 0.0

    def locate(self, bucket: int) -> Hashable:
        if self._primary is None:
            self._primary = self._sentinel.discover_master(self._service)
        elif time.monotonic() >= self._next_check:
            self.refresh()
        return self._primary

    def is_current(self, node: Hashable) -> bool:
        return node == self._primary

    def refresh(self) -> None:
        started = time.monotonic()
        # With no answer the last primary stays in use: locks should outlive the sentinels.
        with suppress(*FAILURES):
            self._primary = self._sentinel.discover_master(self._service)
        ended = time.monotonic()
        # Silent sentinels may cost callers a tenth of their time, and no more.
        self._next_check = ended + max(self.RECHECK, 9 * (ended - started))

    def connect(self, node: Any, timeout: float) -> Connection:
        connection = self._new_connection(self._pool, timeout)
        connection.connect_to(node)
        return connection


class ClusterTopology(Topology):
    counts_subscribers = False  # A node counts only its own.

    def __init__(self, factory: Any, url: str, layout: Layout) -> None:
        super().__init__(factory.get_connection_pool(factory.make_connection_params(url)))
        self._factory, self._url, self._stems = factory, url, layout.stems
        self._cluster: RedisCluster | None = None

    def _discovered(self) -> Any:
        if self._cluster is None:
            self._cluster = self._factory.new_cluster(
                self._url,
                socket_timeout=DISCOVERY_TIMEOUT,
                socket_connect_timeout=DISCOVERY_TIMEOUT,
            )
        return self._cluster

    def locate(self, bucket: int) -> Hashable:
        node: Hashable = self._discovered().get_node_from_key(self._stems[bucket])
        return node

    def is_current(self, node: Hashable) -> bool:
        return node in self._discovered().get_primaries()

    def refresh(self) -> None:
        if self._cluster:
            with suppress(*FAILURES):
                self._cluster.nodes_manager.initialize(disconnect_startup_nodes_pools=False)

    def connect(self, node: Any, timeout: float) -> Connection:
        pool = self._discovered().get_redis_connection(node).connection_pool
        connection = self._new_connection(pool, timeout)
        connection.connect()
        return connection


def cache_settings(alias: str) -> tuple[str, dict[str, Any]]:
    """The primary's URL and the options of an alias that can hold locks. Connects to nothing."""
    params: dict[str, Any] | None = settings.CACHES.get(alias)
    if params is None:
        raise ImproperlyConfigured(f'DISTLOCK["CACHE"] is {alias!r}, which is not in CACHES.')
    if not issubclass(import_string(params["BACKEND"]), RedisCache):
        raise ImproperlyConfigured(
            f"Locks need a django-redis cache, but CACHES[{alias!r}] uses {params['BACKEND']}. "
            'Point DISTLOCK["CACHE"] at an alias whose BACKEND is "django_redis.cache.RedisCache".'
        )
    options = params.get("OPTIONS", {})
    client = options.get("CLIENT_CLASS")
    if client and issubclass(import_string(client), ShardClient):
        raise ImproperlyConfigured(
            f"CACHES[{alias!r}] uses ShardClient, which moves a key when its list of servers "
            "changes, so two processes could hold one lock. Use one server, Sentinel, or Redis "
            'Cluster with "CONNECTION_FACTORY": "django_distlock.cluster.ConnectionFactory".'
        )
    location = params.get("LOCATION")
    if not location:
        raise ImproperlyConfigured(f"CACHES[{alias!r}] has no LOCATION.")
    return next(iter(location.split(",") if isinstance(location, str) else location)), options


def find_topology(alias: str, layout: Layout) -> Topology:
    url, options = cache_settings(alias)
    brief = {"socket_timeout": DISCOVERY_TIMEOUT, "socket_connect_timeout": DISCOVERY_TIMEOUT}
    sentinel_options = brief | (options.get("SENTINEL_KWARGS") or {})
    factory: Any = get_connection_factory(options | {"SENTINEL_KWARGS": sentinel_options})
    if hasattr(factory, "new_cluster"):
        return ClusterTopology(factory, url, layout)
    pool = factory.get_connection_pool(factory.make_connection_params(url))
    return SentinelTopology(pool) if isinstance(pool, SentinelConnectionPool) else Topology(pool)
