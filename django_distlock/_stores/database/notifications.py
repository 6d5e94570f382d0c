"""Hand-offs between processes, by PostgreSQL's NOTIFY.

NOTIFY cannot tell whether anybody listens. So a listener also holds an advisory lock, its *beacon*,
which goes out with its connection.
"""

import selectors
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from queue import Empty
from typing import Any

from django_distlock._stores.base import Chore, Handoff, OnHandoff
from django_distlock._stores.database.connections import Connection
from django_distlock._stores.database.pool import Pool
from django_distlock._support.clock import monotonic
from django_distlock._support.threads import STOP, Daemon, Inbox

_POLL = 0.5
_PING_EVERY = 5.0
_RETRY = 0.5
_WHOLE_LEASE = " whole"

# A test of one beacon. The lock that it takes if there is none ends with the statement.
IS_LIT = "NOT pg_try_advisory_xact_lock_shared(%s)"
_MAY_LIGHT = "SELECT has_function_privilege('pg_try_advisory_lock(bigint)', 'execute')::int"


@lru_cache(maxsize=256)
def beacon(process_id: str) -> int:
    return int.from_bytes(sha256(_channel(process_id).encode()).digest()[:8]) >> 1


def message(process_id: str, handoff: Handoff) -> tuple[str, str]:
    """The channel and the payload."""
    payload = f"{handoff.owner} {handoff.token} {handoff.granted_at}"
    return _channel(process_id), payload if handoff.is_offer else payload + _WHOLE_LEASE


def _handoff_in(payload: str) -> Handoff:
    owner, token, granted_at = payload.removesuffix(_WHOLE_LEASE).rsplit(" ", 2)
    return Handoff(owner, int(token), int(granted_at), not payload.endswith(_WHOLE_LEASE))


def _channel(process_id: str) -> str:
    return f"distlock_{process_id.encode().hex()}"


class Listener(Daemon):
    def __init__(
        self,
        pool: Pool,
        process_id: str,
        on_handoff: OnHandoff,
        on_change: Chore,
    ) -> None:
        super().__init__()
        self._pool = pool
        self._channel = _channel(process_id)
        # A try, with each ping: a connection that we have given up may have it a while longer.
        self._light_beacon = f"SELECT pg_try_advisory_lock({beacon(process_id)})"
        self._on_handoff = on_handoff
        self._on_change = on_change
        self.listening = False

    def step(self, inbox: Inbox) -> bool:
        place, pause = None, None
        try:
            connection = (place := self._pool.open()).connection
            ((may_light,),) = self._execute(connection, _MAY_LIGHT)  # It also learns where it is.
            if connection.is_direct:  # Behind a pooler, LISTEN would succeed and hear nothing.
                pause = 0.0
                self._listen(connection, inbox, self._light_beacon if may_light else "SELECT 1")
        except Exception:  # Waiters ask more often meanwhile, and report an outage themselves.
            pause = _RETRY
        finally:
            if place:
                self._pool.discard(place)
            if self.listening:
                self.listening = False
                self._on_change()
        if place and not place.connection.is_wanted():
            return False  # Until somebody waits again, so that a test database can be dropped.
        with suppress(Empty):
            return inbox.get(timeout=pause) is not STOP
        return True

    def _listen(self, connection: Connection, inbox: Inbox, ping: str) -> None:
        self._execute(connection, f"LISTEN {self._channel}; {ping}")
        self.listening = True
        self._on_change()
        pinged = monotonic()
        with selectors.DefaultSelector() as selector:
            selector.register(connection.fileno, selectors.EVENT_READ)
            while inbox.empty() and connection.is_wanted():
                is_readable = selector.select(_POLL)
                if not self.in_own_process():
                    return
                if monotonic() - pinged >= _PING_EVERY:
                    self._execute(connection, ping)  # Messages may come with its reply.
                    pinged = monotonic()
                elif not is_readable:
                    continue
                for payload in _payloads(connection.driver):
                    self._on_handoff(_handoff_in(payload))

    def _execute(self, connection: Connection, sql: str) -> Any:
        return self._pool.watchdog.execute(connection, sql, [], _PING_EVERY)[0]


def _payloads(driver: Any) -> list[str]:
    if hasattr(driver, "pgconn"):  # psycopg 3
        driver.pgconn.consume_input()
        return [notice.extra.decode() for notice in iter(driver.pgconn.notifies, None)]
    driver.poll()
    payloads = [notice.payload for notice in driver.notifies]
    driver.notifies.clear()
    return payloads
