from collections.abc import Hashable
from contextlib import suppress
from queue import Empty

from redis.exceptions import ResponseError, TimeoutError

from django_distlock._stores.base import Chore, Handoff, OnHandoff
from django_distlock._stores.redis.layout import BUCKETS
from django_distlock._stores.redis.scripts import TRY_PUBLISH
from django_distlock._stores.redis.topology import FAILURES, Connection, Topology
from django_distlock._support.clock import monotonic
from django_distlock._support.threads import STOP, Daemon, Inbox

_POLL = 0.5
_PING_AFTER = 5.0
# A replica answers pings, yet hears no hand-off: after a failover, the address leads elsewhere.
_RECONNECT_AFTER = 60.0
_RETRY = 0.2
_RETRY_WHEN_DENIED = 10.0


class Listener(Daemon):
    """The process's one subscription, on which releases announce their hand-offs."""

    def __init__(
        self, topology: Topology, channel: bytes, on_handoff: OnHandoff, on_change: Chore
    ) -> None:
        super().__init__()
        self._topology = topology
        self._channel = channel
        self._on_handoff = on_handoff
        self._on_change = on_change
        self._bucket = 0  # Any node of a Cluster hears every message.
        self.listening = False

    def step(self, inbox: Inbox) -> bool:
        pause = 0.0
        try:
            node = self._topology.locate(self._bucket)
            connection = self._topology.connect(node, _POLL)
            try:
                self._listen(node, connection, inbox)
            finally:
                self.listening = False
                connection.disconnect()
                self._on_change()
        except ResponseError:
            pause = _RETRY_WHEN_DENIED
        except FAILURES:
            # Waiters ask more often meanwhile, and report an outage themselves.
            pause, self._bucket = _RETRY, (self._bucket + 1) % BUCKETS
        with suppress(Empty):
            return inbox.get(timeout=pause) is not STOP
        return True

    def _listen(self, node: Hashable, connection: Connection, inbox: Inbox) -> None:
        # Where releases may not publish, a subscription would only make waiters ask less often.
        connection.send_command("EVAL", TRY_PUBLISH.source, 0, self._channel)
        connection.read_response()
        connection.send_command("SUBSCRIBE", self._channel)
        connection.read_response()
        self.listening = True
        self._on_change()
        heard = last_message = monotonic()
        while (
            self.in_own_process() and inbox.empty() and self._topology.locate(self._bucket) == node
        ):
            try:
                reply = connection.read_response(disconnect_on_error=False)
            except TimeoutError:
                now = monotonic()
                if now - last_message > _RECONNECT_AFTER or now - heard > 2 * _PING_AFTER:
                    return
                if now - heard > _PING_AFTER and self.in_own_process():
                    # Subscribing again changes nothing, but a dead connection cannot answer it.
                    connection.send_command("SUBSCRIBE", self._channel)
                continue
            heard = monotonic()
            match reply:
                case [b"message", _, payload] if payload:
                    last_message = heard
                    owner, token, granted_at = payload.split()
                    self._on_handoff(Handoff(owner.decode(), int(token), int(granted_at)))
