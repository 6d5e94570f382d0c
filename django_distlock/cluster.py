"""Redis Cluster for a django-redis alias, which has no such client of its own.

Set ``"CONNECTION_FACTORY": "django_distlock.cluster.ConnectionFactory"`` in the alias's
``OPTIONS``, and the URL of one node, or of several, as its ``LOCATION``.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from django_redis import pool
from django_redis.exceptions import ConnectionInterrupted
from redis import exceptions
from redis.cluster import ClusterNode, RedisCluster

__all__ = ["ConnectionFactory"]


def _is_outage(error: exceptions.RedisClusterException) -> bool:
    """By its text, since only redis-py 8 has a class for an unreachable cluster."""
    return isinstance(error, exceptions.SlotNotCoveredError) or "cannot be connected" in str(error)


class _CacheClient(RedisCluster):
    """Behaves as django-redis expects of a single server."""

    _seeds: Sequence[ClusterNode] = ()

    def execute_command(self, *args: Any, **options: Any) -> Any:
        if args[0] == "KEYS":
            options.setdefault("target_nodes", self.PRIMARIES)
        with self._surviving_outages():
            return super().execute_command(*args, **options)  # type: ignore[no-untyped-call]

    def mget(self, keys: Any, *args: Any) -> Any:
        return self.mget_nonatomic(keys, *args)

    def pipeline(self, *args: Any, **options: Any) -> Any:
        pipeline = super().pipeline(*args, **options)  # type: ignore[no-untyped-call]
        pipeline.execute = self._surviving_outages()(pipeline.execute)
        return pipeline

    @contextmanager
    def _surviving_outages(self) -> Iterator[None]:
        try:
            yield
        except exceptions.RedisClusterException as error:
            if not _is_outage(error):
                raise
            # redis-py forgets the configured addresses, and every node may have moved.
            nodes = self.nodes_manager
            nodes.startup_nodes = {seed.name: seed for seed in self._seeds} | nodes.startup_nodes
            # django-redis knows no Cluster errors, so IGNORE_EXCEPTIONS would let this through.
            raise exceptions.ConnectionError(str(error)) from error


class ConnectionFactory(pool.ConnectionFactory):
    """Makes a Cluster client from an alias's options."""

    is_cluster = True
    client_class: type[RedisCluster] = _CacheClient

    # Django makes a cache object per thread, and discovering a cluster is slow.
    _clusters: dict[str, RedisCluster] = {}

    def connect(self, url: str) -> Any:
        if url not in self._clusters:
            try:
                self._clusters.setdefault(url, self.new_cluster([url]))
            except exceptions.RedisClusterException as error:
                if not _is_outage(error):
                    raise
                raise ConnectionInterrupted(connection=None) from error  # For IGNORE_EXCEPTIONS.
        return self._clusters[url]

    def disconnect(self, connection: Any) -> None:
        connection.disconnect_connection_pools()

    def new_cluster(self, urls: Sequence[str], **overrides: Any) -> RedisCluster:
        """A client that finds the cluster through ``urls``. ``overrides`` go to redis-py."""
        params = self.make_connection_params(urls[0])
        if username := self.options.get("USERNAME"):  # django-redis 5 ignores it.
            params.setdefault("username", username)
        params["startup_nodes"] = [_node_at(url) for url in urls[1:]]
        del params["parser_class"]  # RedisCluster brings its own.
        params["require_full_coverage"] = False  # Healthy shards work while another is down.
        params["connection_pool_class"] = self.pool_cls
        client: Any = self.client_class(**params | self.pool_cls_kwargs | overrides)
        client._seeds = [_node_at(url) for url in urls]
        return client  # type: ignore[no-any-return]


def _node_at(url: str) -> ClusterNode:
    address = urlsplit(url)
    return ClusterNode(address.hostname, address.port or 6379)
