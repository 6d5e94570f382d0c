from collections.abc import Hashable, Sequence
from math import inf
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

from django_redis.pool import ConnectionFactory
from redis import exceptions
from redis.cluster import ClusterNode, RedisCluster

from django_distlock.store.layout import Layout
from django_distlock.store.topology.scout import DISCOVERY_TIMEOUT, DISCOVERY_TIMEOUTS, Scout
from django_distlock.store.topology.single import FAILURES, Connection, Topology

_TRUSTED_FOR = 0.05  # Reading the slots is costly, and every call to a dead shard asks for it.
_PROBE_INTERVAL = 0.1


class ClusterFactory(ConnectionFactory[Any, Any, Any]):
    """Makes a Cluster client from an alias's options."""

    client_class: type[RedisCluster] = RedisCluster

    def new_cluster(self, urls: Sequence[str], **overrides: Any) -> RedisCluster:
        first, *others = urls
        params = self.make_connection_params(first)
        del params["parser_class"]  # RedisCluster brings its own.
        params["require_full_coverage"] = False  # Healthy shards work while another is down.
        params["startup_nodes"] = [
            ClusterNode(url.hostname, url.port or 6379)  # type: ignore[no-untyped-call]
            for url in map(urlsplit, others)
        ]
        return self.client_class(**params | self.pool_cls_kwargs | overrides)


class ShardSilent(exceptions.ConnectionError):
    """The call was not sent, and trying again at once is pointless."""


class ClusterTopology(Topology):
    """Calls to a silent shard fail at once, since calls to healthy ones share their batches."""

    counts_subscribers = False  # A node counts only its own.

    def __init__(self, factory: ClusterFactory, urls: Sequence[str], layout: Layout) -> None:
        super().__init__(factory.get_connection_pool(factory.make_connection_params(urls[0])))
        self._factory, self._urls, self._stems = factory, urls, layout.stems
        self._scout = Scout(self._survey)
        self._cluster: Any = None
        self._nodes: list[Any] = [None] * len(self._stems)
        self._silent_from: dict[Any, float] = {}
        self._problem = "it did not answer in time"
        self._surveyed = -inf

    def locate(self, bucket: int) -> Hashable:
        node: Hashable = self._nodes[bucket] or self._discover(bucket)
        if self._silent_from and monotonic() >= self._silent_from.get(node, inf):
            raise ShardSilent(f"the shard at {self._nodes[bucket].name} has stopped answering")
        return node

    def is_current(self, node: Hashable) -> bool:
        return node in self._nodes

    def note_timeout(self, node: Hashable, grace: float) -> None:
        self._silent_from.setdefault(node, monotonic() + grace)
        self._scout.wake_by(0)

    def refresh(self, patience: float) -> None:
        if self._silent_from or monotonic() - self._surveyed > _TRUSTED_FOR:
            self._scout.look(patience)

    def connect(self, node: Any, timeout: float) -> Connection:
        pool = self._cluster.get_redis_connection(node).connection_pool
        connection = self._new_connection(pool, timeout)
        connection.connect()
        return connection

    def close(self) -> None:
        self._scout.stop()
        self._silent_from.clear()

    def _discover(self, bucket: int) -> Any:
        if not any(self._nodes):
            self._scout.look(self.timeout)
        if not any(self._nodes):
            raise exceptions.ConnectionError(f"the cluster was not found: {self._problem}")
        if not self._nodes[bucket]:
            raise exceptions.SlotNotCoveredError("no shard serves the lock's slot")
        return self._nodes[bucket]

    def _survey(self) -> float:
        suspects = list(self._silent_from)
        try:
            self._read_slots(last=suspects[0].name if suspects else None)
        except FAILURES as error:
            self._problem = str(error)
        for node in suspects:
            if not (self.is_current(node) and self._is_silent(node)):
                self._silent_from.pop(node, None)
        self._surveyed = monotonic()
        return self._surveyed + _PROBE_INTERVAL if self._silent_from else inf

    def _read_slots(self, last: str | None) -> None:
        if self._cluster:
            self._cluster.nodes_manager.initialize(
                disconnect_startup_nodes_pools=False, last_failed_node_name=last
            )
        else:
            self._cluster = self._factory.new_cluster(self._urls, **DISCOVERY_TIMEOUTS)
        self._nodes = [self._owner_of(stem) for stem in self._stems]

    def _owner_of(self, key: bytes) -> Any:
        try:
            return self._cluster.get_node_from_key(key)
        except exceptions.SlotNotCoveredError:
            return None

    def _is_silent(self, node: Any) -> bool:
        """A node that refuses connections or commands costs no time, so it is not silent."""
        connection = None
        try:
            connection = self.connect(node, DISCOVERY_TIMEOUT)
            connection.send_command("PING")
            connection.read_response()
        except FAILURES as error:
            return isinstance(error, exceptions.TimeoutError)
        finally:
            if connection:
                connection.disconnect()
        return False
