"""Redis Cluster for a django-redis alias, which has no such client of its own.

Set ``"CONNECTION_FACTORY": "django_distlock.cluster.ConnectionFactory"`` in the alias's
``OPTIONS``, and the URL of one node, or of several, as its ``LOCATION``.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django_redis.exceptions import ConnectionInterrupted
from redis import exceptions
from redis.cluster import RedisCluster

from django_distlock.store.topology.cluster import ClusterFactory

__all__ = ["ConnectionFactory"]


@contextmanager
def _as_connection_error() -> Iterator[None]:
    """django-redis knows no Cluster errors, so ``IGNORE_EXCEPTIONS`` would let these through."""
    try:
        yield
    except (exceptions.RedisClusterUnreachableError, exceptions.SlotNotCoveredError) as error:
        raise exceptions.ConnectionError(str(error)) from error


class _CacheClient(RedisCluster):
    """Behaves as django-redis expects of a single server."""

    def execute_command(self, *args: Any, **options: Any) -> Any:
        if args[0] == "KEYS":
            options.setdefault("target_nodes", self.PRIMARIES)
        with _as_connection_error():
            return super().execute_command(*args, **options)  # type: ignore[no-untyped-call]

    def mget(self, keys: Any, *args: Any) -> Any:
        return self.mget_nonatomic(keys, *args)

    def pipeline(self, *args: Any, **options: Any) -> Any:
        pipeline = super().pipeline(*args, **options)  # type: ignore[no-untyped-call]
        pipeline.execute = _as_connection_error()(pipeline.execute)
        return pipeline


class ConnectionFactory(ClusterFactory):
    client_class = _CacheClient

    # Django makes a cache object per thread, and discovering a cluster is slow.
    _clusters: dict[str, RedisCluster] = {}

    def connect(self, url: str) -> RedisCluster:
        if url not in self._clusters:
            try:
                self._clusters.setdefault(url, self.new_cluster([url]))
            except exceptions.RedisClusterUnreachableError as error:
                raise ConnectionInterrupted(connection=None) from error  # For IGNORE_EXCEPTIONS.
        return self._clusters[url]

    def disconnect(self, connection: Any) -> None:
        connection.disconnect_connection_pools()
