"""Redis Cluster for a django-redis alias, which has no such client of its own.

Set ``"CONNECTION_FACTORY": "django_distlock.cluster.ConnectionFactory"`` in the alias's
``OPTIONS``, and any node's URL as its ``LOCATION``.
"""

from typing import Any

from django_redis import pool
from redis.cluster import RedisCluster

__all__ = ["ConnectionFactory"]


class ConnectionFactory(pool.ConnectionFactory[Any, Any, Any]):
    # Django makes a cache object per thread, and discovering a cluster is slow.
    _clusters: dict[str, RedisCluster] = {}

    def connect(self, url: str) -> RedisCluster:
        if url not in self._clusters:
            self._clusters[url] = self.new_cluster(url)
        return self._clusters[url]

    def disconnect(self, connection: Any) -> None:
        connection.disconnect_connection_pools()

    def new_cluster(self, url: str, **overrides: Any) -> RedisCluster:
        # Locks on the healthy shards keep working while another is down.
        params = {"require_full_coverage": False} | self.make_connection_params(url)
        del params["parser_class"]  # RedisCluster brings its own.
        return RedisCluster(**params | self.pool_cls_kwargs | overrides)
