from collections.abc import Hashable, Sequence
from contextlib import suppress
from math import inf
from typing import Any
from urllib.parse import urlsplit

from redis import ConnectionPool, exceptions
from redis.cluster import cleanup_kwargs
from redis.connection import DefaultParser
from redis.crc import key_slot

from django_distlock._stores.redis.layout import Layout
from django_distlock._stores.redis.topology.discovery import DISCOVERY_TIMEOUT, Discovery
from django_distlock._stores.redis.topology.single import FAILURES, Connection, Topology
from django_distlock._support.clock import monotonic
from django_distlock._support.threads import NoThread

Node = tuple[str, int]

_TRUSTED_FOR = 0.05  # Reading the slots is costly, and every call to a dead shard asks for it.
_PROBE_INTERVAL = 0.1


class ShardSilent(exceptions.ConnectionError):
    """The call was not sent, and trying again at once is pointless."""


class _Parser(DefaultParser):  # type: ignore[misc,valid-type]
    """Older releases of redis-py tell these errors apart only in their Cluster client."""

    EXCEPTION_CLASSES = DefaultParser.EXCEPTION_CLASSES | {
        "ASK": exceptions.AskError,
        "CLUSTERDOWN": exceptions.ClusterDownError,
        "MOVED": exceptions.MovedError,
        "TRYAGAIN": exceptions.TryAgainError,
    }


class ClusterTopology(Topology):
    """Calls to a silent shard fail at once, since calls to healthy ones share their batches."""

    counts_subscribers = False  # A node counts only its own.

    def __init__(self, pool: ConnectionPool, urls: Sequence[str], layout: Layout) -> None:
        super().__init__(pool)
        self._seeds = [(url.hostname or "", url.port or 6379) for url in map(urlsplit, urls)]
        self._remap = pool.connection_kwargs.get("address_remap") or (lambda node: node)
        self._slots = [key_slot(stem) for stem in layout.stems]
        self._discovery = Discovery(self._survey)
        self._primaries: list[Node | None] = [None] * len(self._slots)
        self._members: list[Node] = []
        self._unhelpful: dict[Node, float] = {}  # When each last failed to tell the slots.
        self._silent_from: dict[Any, float] = {}
        self._problem = "it did not answer in time"
        self._surveyed = -inf

    def locate(self, bucket: int) -> Hashable:
        node = self._primaries[bucket] or self._discover(bucket)
        if self._silent_from and monotonic() >= self._silent_from.get(node, inf):
            raise ShardSilent(f"the shard at {node[0]}:{node[1]} has stopped answering")
        return node

    def is_current(self, node: Hashable) -> bool:
        return node in self._primaries

    def note_timeout(self, node: Hashable, grace: float) -> None:
        with suppress(NoThread):  # Nothing would clear the suspicion.
            self._discovery.start()
            self._silent_from.setdefault(node, monotonic() + grace)
            self._discovery.wake_by(0)

    def refresh(self, patience: float) -> None:
        if self._silent_from or monotonic() - self._surveyed > _TRUSTED_FOR:
            self._discovery.look(patience)

    def connect(self, node: Any, timeout: float) -> Connection:
        host, port = node
        connection = self._new_connection(timeout, host=host, port=port, parser_class=_Parser)
        connection.connect()
        return connection

    def close(self) -> None:
        self._discovery.stop()
        self._silent_from.clear()

    def _connection_options(self) -> dict[str, Any]:
        """Without those for redis-py's Cluster client. Its filter once dropped TLS options too."""
        given = self._pool.connection_kwargs
        tls = {key: given[key] for key in given if key.startswith("ssl_")}
        return {**cleanup_kwargs(**given), **tls}

    def _discover(self, bucket: int) -> Node:
        if not any(self._primaries):
            self._discovery.look(self.timeout)
        if not any(self._primaries):
            raise exceptions.ConnectionError(f"the cluster was not found: {self._problem}")
        if node := self._primaries[bucket]:
            return node
        raise exceptions.SlotNotCoveredError("no shard serves the lock's slot")

    def _survey(self) -> float:
        suspects = list(self._silent_from)
        # The configured addresses stay among them: every node may have moved.
        sources = dict.fromkeys(self._members + self._seeds)
        self._unhelpful = {node: at for node, at in self._unhelpful.items() if node in sources}
        for node in sorted(sources, key=lambda n: (n in suspects, self._unhelpful.get(n, -inf))):
            try:
                if self._read_slots(node):
                    break
            except Exception as error:  # Callers learn of it, whatever it is.
                self._problem, self._unhelpful[node] = str(error), monotonic()
        for node in suspects:
            if not (self.is_current(node) and self._is_silent(node)):
                self._silent_from.pop(node, None)
        self._surveyed = monotonic()
        return self._surveyed + _PROBE_INTERVAL if self._silent_from else inf

    def _read_slots(self, source: Node) -> bool:
        """Return whether the source knows a primary for every bucket."""
        shards = [
            (first, last, [self._address(source, *node) for node in at])
            for first, last, *at in self._ask(source, "CLUSTER", "SLOTS")
        ]
        if shards:
            self._members = [node for _, _, nodes in shards for node in nodes]
            self._primaries = [
                next((nodes[0] for first, last, nodes in shards if first <= slot <= last), None)
                for slot in self._slots
            ]
        return bool(shards) and all(self._primaries)

    def _address(self, source: Node, host: bytes | None, port: int, *rest: object) -> Node:
        """A node that names no host is at the address that was asked, as behind a balancer."""
        node: Node = self._remap((host.decode() if host else source[0], port))
        return node

    def _is_silent(self, node: Node) -> bool:
        """A node that refuses connections or commands costs no time, so it is not silent."""
        try:
            self._ask(node, "PING")
        except FAILURES as error:
            return isinstance(error, exceptions.TimeoutError)
        return False

    def _ask(self, node: Node, *command: str) -> Any:
        connection = self.connect(node, DISCOVERY_TIMEOUT)
        try:
            connection.send_command(*command)
            return connection.read_response()
        finally:
            connection.disconnect()
