"""Sends batches of script calls to Redis, over connections that one thread uses at a time."""

import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from redis import exceptions

from django_distlock.exceptions import LockUnavailable
from django_distlock.store.scripts import Call, milliseconds
from django_distlock.store.topology import FAILURES, Connection, ShardSilent, Topology

# One per call: the script's reply, or a LockUnavailable to raise.
Replies = list[Any]

# The bucket is elsewhere, or on its way there. The script did not run.
_RELOCATED = (exceptions.AskError, exceptions.TryAgainError)
_FROM_THE_RIGHT_NODE = (exceptions.NoScriptError, *_RELOCATED)  # But not their subclass, MOVED.
_RELOCATION_PAUSE = 0.02
_LONGEST_SEARCH = 0.5
_LONGEST_REPLICA_WAIT = 1.0


class NotReplicated(LockUnavailable):
    """Too few replicas acknowledged a lease."""


class Link:
    def __init__(self, topology: Topology, replicas: int) -> None:
        self._topology = topology
        self._replicas = replicas
        self._connections: dict[Hashable, Connection] = {}

    def run(self, calls: Sequence[Call], timeout: float | None = None) -> Replies:
        """``timeout`` bounds each wait for Redis, below the alias's socket timeout."""
        limit = self._topology.timeout
        timeout = limit if timeout is None else min(timeout, limit)
        replies = self._attempt(calls, timeout)
        for reply in replies:
            if isinstance(reply, Exception):
                return self._recover(calls, replies, timeout)
        return replies

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].disconnect()

    def _recover(self, calls: Sequence[Call], replies: Replies, timeout: float) -> Replies:
        """Try again where that can help. Every script is safe to run twice."""
        deadline = time.monotonic() + timeout
        reconnected: set[int] = set()
        while True:
            again = []
            for position, (call, reply) in enumerate(zip(calls, replies, strict=True)):
                if isinstance(reply, exceptions.NoScriptError) and not call.send_source:
                    call.send_source = True
                elif isinstance(reply, _RELOCATED):
                    if time.monotonic() > deadline:
                        continue
                elif isinstance(reply, ShardSilent):
                    continue
                elif isinstance(reply, FAILURES) and position not in reconnected:
                    reconnected.add(position)
                    call.repeated |= _may_have_run(reply)
                else:
                    continue
                again.append(position)
            if not again:
                return [_translate(reply) for reply in replies]
            self._prepare_retry([replies[position] for position in again], timeout)
            retried = self._attempt([calls[position] for position in again], timeout)
            for position, reply in zip(again, retried, strict=True):
                replies[position] = reply

    def _prepare_retry(self, errors: list[Exception], timeout: float) -> None:
        if any(isinstance(error, _RELOCATED) for error in errors):
            time.sleep(_RELOCATION_PAUSE)
        # By its text, since Redis 6.2 wraps this error in another.
        if any("read only replica" in str(error) for error in errors):
            self._topology.note_demotion()
        if any(type(error) not in _FROM_THE_RIGHT_NODE for error in errors):
            self._topology.refresh(_search_time(timeout))

    def _attempt(self, calls: Sequence[Call], timeout: float) -> Replies:
        locate = self._topology.locate
        if len(calls) == 1:
            try:
                return self._exchange(locate(calls[0].bucket), calls, timeout)
            except FAILURES as error:
                return [error]
        replies: Replies = [None] * len(calls)
        by_node = defaultdict(list)
        for position, call in enumerate(calls):
            try:
                by_node[locate(call.bucket)].append(position)
            except (ShardSilent, exceptions.SlotNotCoveredError) as error:
                replies[position] = error
            except FAILURES as error:
                return [error] * len(calls)
        patience = timeout
        for node, positions in by_node.items():
            answers = self._exchange(node, [calls[position] for position in positions], patience)
            for position, answer in zip(positions, answers, strict=True):
                replies[position] = answer
            if isinstance(answers[0], exceptions.TimeoutError):
                patience = timeout / 4  # Shards often fall silent together, as with their zone.
        return replies

    def _exchange(self, node: Hashable, calls: Sequence[Call], timeout: float) -> Replies:
        # It is put back only once every reply is read, so after an interrupt at any point
        # no later call can be given an earlier call's reply.
        connection = self._connections.pop(node, None)
        try:
            if connection is None:
                connection = self._connect(node, timeout)
            limit = {} if timeout == connection.socket_timeout else {"timeout": timeout}
            connection.send_packed_command([b"".join([call.packed() for call in calls])], False)
            replies = []
            for _ in calls:
                try:
                    replies.append(connection.read_response(**limit))
                except exceptions.ResponseError as error:
                    replies.append(error)
            if self._replicas:
                self._await_replicas(connection, calls, replies, timeout)
        except FAILURES as error:
            if connection:
                connection.disconnect()
            if isinstance(error, exceptions.TimeoutError):
                self._topology.note_timeout(node, grace=_search_time(timeout))
            return [error] * len(calls)
        self._connections[node] = connection
        return replies

    def _connect(self, node: Hashable, timeout: float) -> Connection:
        for known in list(self._connections):
            if not self._topology.is_current(known):
                self._connections.pop(known).disconnect()
        return self._topology.connect(node, timeout)

    def _await_replicas(
        self, connection: Connection, calls: Sequence[Call], replies: Replies, timeout: float
    ) -> None:
        """WAIT counts only the writes of its own connection, so it follows them here."""
        granted = [
            position
            for position, (call, reply) in enumerate(zip(calls, replies, strict=True))
            if call.script.grants and not isinstance(reply, Exception) and call.script.grants(reply)
        ]
        if not granted:
            return
        patience = max(0.001, min(timeout / 2, _LONGEST_REPLICA_WAIT))  # 0 would mean for ever.
        connection.send_command("WAIT", self._replicas, milliseconds(patience))
        failure: Exception
        try:
            acknowledged = connection.read_response(timeout=timeout)
        except exceptions.ResponseError as refusal:
            failure = refusal  # It concerns the grants alone: the batch's releases are done.
        else:
            if acknowledged >= self._replicas:
                return
            failure = NotReplicated(
                f"Only {acknowledged} of the {self._replicas} required replicas acknowledged "
                f'the lease within {patience:g} s (DISTLOCK["REPLICAS"]).'
            )
        for position in granted:
            replies[position] = failure


def _search_time(timeout: float) -> float:
    return min(timeout / 2, _LONGEST_SEARCH)


def _may_have_run(error: Exception) -> bool:
    """A plain ERR can come from halfway through a script, as when its slot is migrating."""
    refusal = exceptions.ResponseError
    return type(error) is refusal or not isinstance(error, refusal)


def _translate(reply: Any) -> Any:
    if not isinstance(reply, FAILURES):
        return reply
    if isinstance(reply, _RELOCATED):
        problem = "is still migrating the lock's slot"
    elif isinstance(reply, exceptions.ResponseError):
        problem = "refused the command"
    else:
        problem = "is unreachable"
    error = LockUnavailable(f"Redis {problem}: {reply}")
    error.__cause__ = reply
    return error


def unwrap(reply: Any) -> Any:
    if isinstance(reply, LockUnavailable):
        raise reply
    return reply
