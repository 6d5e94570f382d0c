"""Redis Cluster for a django-redis alias, which has no such client of its own.

Set ``"CONNECTION_FACTORY": "django_distlock.cluster.ConnectionFactory"`` in the alias's
``OPTIONS``, and the URL of one node, or of several, as its ``LOCATION``.
"""

from collections.abc import Iterator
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

    _seed: ClusterNode | None = None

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
            if self._seed:  # redis-py forgets the configured address, and all nodes may have moved.
                self.nodes_manager.populate_startup_nodes([self._seed])
            # django-redis knows no Cluster errors, so IGNORE_EXCEPTIONS would let this through.
            raise exceptions.ConnectionError(str(error)) from error


class ConnectionFactory(pool.ConnectionFactory):
    """Makes a Cluster client from an alias's options."""

    is_cluster = True

    # Django makes a cache object per thread, and discovering a cluster is slow.
    _clusters: dict[str, RedisCluster] = {}

    def connect(self, url: str) -> Any:
        if url not in self._clusters:
            try:
                self._clusters.setdefault(url, self._new_client(url))
            except exceptions.RedisClusterException as error:
                if not _is_outage(error):
                    raise
                raise ConnectionInterrupted(connection=None) from error  # For IGNORE_EXCEPTIONS.
        return self._clusters[url]

    def disconnect(self, connection: Any) -> None:
        connection.disconnect_connection_pools()

    def _new_client(self, url: str) -> RedisCluster:
        params = self.make_connection_params(url)
        del params["parser_class"]  # RedisCluster brings its own.
        params["require_full_coverage"] = False  # Healthy shards work while another is down.
        params["connection_pool_class"] = self.pool_cls
        client, address = _CacheClient(**params | self.pool_cls_kwargs), urlsplit(url)
        client._seed = ClusterNode(address.hostname, address.port or 6379)
        return client
