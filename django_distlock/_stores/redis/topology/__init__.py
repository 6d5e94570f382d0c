"""Which server holds a bucket, and how to connect to it.

The settings supply addresses, credentials and TLS. The connections are our own, because
django-redis shares its pools by URL, caps them, and may close connections that are in use.
"""

from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django_redis.pool import get_connection_factory
from redis.sentinel import SentinelConnectionPool

from django_distlock._conf import BadSetting
from django_distlock._stores.redis.layout import Layout
from django_distlock._stores.redis.settings import Server
from django_distlock._stores.redis.topology.cluster import ClusterTopology, ShardSilent
from django_distlock._stores.redis.topology.discovery import DISCOVERY_TIMEOUT
from django_distlock._stores.redis.topology.sentinel import SentinelTopology
from django_distlock._stores.redis.topology.single import FAILURES, Connection, Topology

__all__ = ["FAILURES", "Connection", "ShardSilent", "Topology", "find_topology"]

# How django-redis and redis-py refuse an option.
_REFUSALS = (AssertionError, ImportError, ImproperlyConfigured, TypeError, ValueError, *FAILURES)


def find_topology(server: Server, layout: Layout) -> Topology:
    """Connects to nothing."""
    try:
        topology = _build(server, layout)
        topology.check_options()
    except _REFUSALS as error:
        message = f"{server.source} does not describe a connection: {error}"
        raise BadSetting(message, "Correct its address and OPTIONS.", "distlock.E003") from error
    return topology


def _build(server: Server, layout: Layout) -> Topology:
    options = server.options
    timeouts = dict.fromkeys(["socket_timeout", "socket_connect_timeout"], DISCOVERY_TIMEOUT)
    for_sentinels = timeouts | (options.get("SENTINEL_KWARGS") or {})
    factory: Any = get_connection_factory(options=options | {"SENTINEL_KWARGS": for_sentinels})
    params = factory.make_connection_params(server.urls[0])
    if username := options.get("USERNAME"):  # django-redis 5 ignores it.
        params.setdefault("username", username)
    pool = factory.get_connection_pool(params)
    if getattr(factory, "is_cluster", False):
        return ClusterTopology(pool, server.urls, layout)
    return SentinelTopology(pool) if isinstance(pool, SentinelConnectionPool) else Topology(pool)
