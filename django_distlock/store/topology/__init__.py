"""Which server holds a bucket, and how to connect to it.

The cache alias supplies addresses, credentials and TLS. The connections are our own, because
django-redis shares its pools by URL, caps them, and may close connections that are in use.
"""

from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string
from django_redis.cache import RedisCache
from django_redis.client import ShardClient
from django_redis.pool import get_connection_factory
from redis.sentinel import SentinelConnectionPool

from django_distlock.store.layout import Layout
from django_distlock.store.topology.cluster import ClusterFactory, ClusterTopology, ShardSilent
from django_distlock.store.topology.scout import DISCOVERY_TIMEOUTS
from django_distlock.store.topology.sentinel import SentinelTopology
from django_distlock.store.topology.single import FAILURES, Connection, Topology

__all__ = ["FAILURES", "Connection", "ShardSilent", "Topology", "cache_settings", "find_topology"]


def cache_settings(alias: str) -> tuple[list[str], dict[str, Any]]:
    """The URLs and the options of an alias that can hold locks. Connects to nothing."""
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
    return location.split(",") if isinstance(location, str) else list(location), options


def find_topology(alias: str, layout: Layout) -> Topology:
    urls, options = cache_settings(alias)
    sentinel_options = DISCOVERY_TIMEOUTS | (options.get("SENTINEL_KWARGS") or {})
    factory: Any = get_connection_factory(options | {"SENTINEL_KWARGS": sentinel_options})
    if isinstance(factory, ClusterFactory):
        return ClusterTopology(factory, urls, layout)
    pool = factory.get_connection_pool(factory.make_connection_params(urls[0]))
    return SentinelTopology(pool) if isinstance(pool, SentinelConnectionPool) else Topology(pool)
