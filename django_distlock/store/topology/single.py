"""One primary behind one address, which is also the base of the other topologies."""

from collections.abc import Hashable
from typing import Any

from redis import ConnectionPool, RedisError
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException
from redis.retry import Retry

# redis-py's connection classes are only partly annotated.
Connection = Any

# What redis-py raises when a server cannot be reached or refuses a command.
FAILURES = (RedisError, RedisClusterException, OSError)

_DEFAULT_TIMEOUT = 5.0


class Topology:
    """A node is whatever ``locate`` returns. Connections are kept per node."""

    # Whether a script can tell if a waiting process is still there.
    counts_subscribers = True

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._demotions = 0
        self.timeout: float = pool.connection_kwargs.get("socket_timeout") or _DEFAULT_TIMEOUT

    def locate(self, bucket: int) -> Hashable:
        return self._demotions

    def is_current(self, node: Hashable) -> bool:
        return node == self._demotions

    def note_demotion(self) -> None:
        """The address may by now lead to a new primary, so everybody is to connect again."""
        self._demotions += 1

    def note_timeout(self, node: Hashable, grace: float) -> None:
        """The node did not answer. It has ``grace`` seconds to show that it is alive."""

    def refresh(self, patience: float) -> None:
        """Look for the servers again after a failure, waiting no longer than ``patience``."""

    def connect(self, node: Any, timeout: float) -> Connection:
        connection = self._new_connection(self._pool, timeout)
        connection.connect()
        return connection

    def close(self) -> None:
        """End any background work. Later use starts it again."""

    def _new_connection(self, pool: ConnectionPool, timeout: float) -> Connection:
        connect_timeout = self._pool.connection_kwargs.get("socket_connect_timeout") or timeout
        # A link retries by its own rules, since it must know when a script may have run twice.
        ours = {
            "socket_timeout": timeout,
            "socket_connect_timeout": min(connect_timeout, timeout),
            "decode_responses": False,
            "health_check_interval": 0,
            "retry": Retry(NoBackoff(), 0),
        }
        return pool.connection_class(**pool.connection_kwargs | ours)
