from collections.abc import Hashable
from math import inf
from typing import Any

from redis import SSLConnection
from redis.sentinel import MasterNotFoundError, SentinelConnectionPool, SentinelManagedSSLConnection
from redis.utils import str_if_bytes

from django_distlock._stores.redis.topology.discovery import Discovery
from django_distlock._stores.redis.topology.single import Connection, Topology
from django_distlock._support.clock import monotonic

_TRUSTED_FOR = 0.25
_PATIENCE = 0.25
_PAUSE_AFTER_SILENCE = 2.0


class SentinelTopology(Topology):
    """A demoted primary accepts writes for seconds, so Sentinel is asked again while in use.

    With no answer the last primary stays in use: locks should outlive the sentinels.
    """

    def __init__(self, pool: SentinelConnectionPool) -> None:
        super().__init__(pool)
        if pool.connection_class is SSLConnection:  # From rediss://, and unaware of Sentinel.
            pool.connection_class = SentinelManagedSSLConnection
        self._manager, self._service = pool.sentinel_manager, pool.service_name
        self._discovery = Discovery(self._survey)
        self._primary: Hashable = None
        self._problem = "they did not answer in time"
        self._next_check = 0.0

    def locate(self, bucket: int) -> Hashable:
        if self._primary is None:
            self._discovery.look(self.timeout)
            if self._primary is None:
                raise MasterNotFoundError(
                    f"the sentinels name no primary for {self._service!r}: {self._problem}"
                )
        elif monotonic() >= self._next_check and not self._discovery.look(_PATIENCE):
            self._next_check = monotonic() + _PAUSE_AFTER_SILENCE
        return self._primary

    def is_current(self, node: Hashable) -> bool:
        return node == self._primary

    def refresh(self, patience: float) -> None:
        self._discovery.look(patience)

    def connect(self, node: Any, timeout: float) -> Connection:
        connection = self._new_connection(timeout)
        connection.connect_to(node)
        return connection

    def close(self) -> None:
        self._discovery.stop()

    def _survey(self) -> float:
        sentinels = self._manager.sentinels
        for position, sentinel in enumerate(sentinels):
            try:
                self._primary = self._ask(sentinel)
            except Exception as error:  # Callers learn of it, whatever it is.
                self._problem = str(error)
            else:
                sentinels.insert(0, sentinels.pop(position))
                self._next_check = monotonic() + _TRUSTED_FOR
                return inf
        self._next_check = max(self._next_check, monotonic() + _TRUSTED_FOR)
        return inf

    def _ask(self, sentinel: Any) -> Hashable:
        """redis-py's own discovery names the old primary until every replica has resynced."""
        state = sentinel.sentinel_masters().get(self._service)
        address = sentinel.execute_command("SENTINEL GET-MASTER-ADDR-BY-NAME", self._service)
        if not (state and address):
            raise MasterNotFoundError("that service is unknown")
        primary = (str_if_bytes(address[0]), int(address[1]))
        promoted = primary != (state["ip"], state["port"])
        # A sentinel that cannot see its primary may be the one that is cut off, and out of date.
        if not (promoted or self._manager.check_master_state(state, self._service)):
            raise MasterNotFoundError("it is down")
        return primary
