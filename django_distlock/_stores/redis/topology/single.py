"""One primary behind one address, which is also the base of the other topologies."""

from collections.abc import Hashable
from typing import Any

from redis import AuthenticationError, ConnectionPool, CredentialProvider, RedisError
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
        connection = self._new_connection(timeout)
        connection.connect()
        return connection

    def check_options(self) -> None:
        """Raise if redis-py refuses the options, which it does only on making a connection."""
        self._new_connection(self.timeout)

    def close(self) -> None:
        """End any background work. Later use starts it again."""

    def _new_connection(self, timeout: float, **overrides: Any) -> Connection:
        # RESP2 reads alike in every redis-py, and brings no pushes, such as maintenance notices.
        given = {
            key: value
            for key, value in self._connection_options().items()
            if key != "parser_class" and "maint" not in key
        }
        if provider := given.get("credential_provider"):
            given["credential_provider"] = _Credentials(provider)
        ours = {
            "protocol": 2,
            "socket_timeout": timeout,
            "socket_connect_timeout": min(given.get("socket_connect_timeout") or timeout, timeout),
            "decode_responses": False,
            "health_check_interval": 0,
            # A session retries by its own rules, since it must know if a script may have run.
            "retry": Retry(NoBackoff(), 0),
        }
        return self._pool.connection_class(**given | ours | overrides)

    def _connection_options(self) -> dict[str, Any]:
        return self._pool.connection_kwargs


class _Credentials(CredentialProvider):
    """Makes a provider's failure one to connect, whatever it raises."""

    def __init__(self, provider: CredentialProvider) -> None:
        self._provider = provider

    def get_credentials(self) -> Any:
        try:
            return self._provider.get_credentials()
        except Exception as error:
            raise AuthenticationError(f"the credential provider raised {error!r}") from error
