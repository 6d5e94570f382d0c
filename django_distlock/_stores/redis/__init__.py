"""The Redis store: each operation is a Lua script."""

from django.core.checks import CheckMessage

from django_distlock._conf import Config
from django_distlock._patches.redis import LockKeys
from django_distlock._stores.base import Chore, OnHandoff
from django_distlock._stores.redis import checks
from django_distlock._stores.redis.layout import Layout
from django_distlock._stores.redis.listener import Listener
from django_distlock._stores.redis.session import Session
from django_distlock._stores.redis.settings import databases_of, server_for, server_of_cache
from django_distlock._stores.redis.topology import find_topology


class RedisStore:
    title = "Redis"
    paces_renewals = False  # A failed shard's leases are the most urgent, and would fill the batch.

    def __init__(self, config: Config) -> None:
        self._config = config
        self._server = server_for(config)
        self._layout = Layout(config.prefix)
        self._topology = find_topology(self._server, self._layout)
        self.timeout = self._topology.timeout
        self.hands_over_directly = self._topology.counts_subscribers and not config.replicas

    def session(self) -> Session:
        return Session(self._topology, self._layout, self._config.replicas)

    def listener(self, process_id: str, on_handoff: OnHandoff, on_change: Chore) -> Listener:
        return Listener(self._topology, self._layout.channel(process_id), on_handoff, on_change)

    def keys_beside(self, cache_alias: str) -> LockKeys:
        shared = databases_of(self._server) & databases_of(server_of_cache(cache_alias))
        tokens = [token for _index, token in self._layout.bucket_keys]
        return LockKeys(self._layout.includes, bool(shared), tokens)

    def check_deployment(self) -> list[CheckMessage]:
        return checks.check(self._config, self._server, self._topology)

    def close(self) -> None:
        self._topology.close()
