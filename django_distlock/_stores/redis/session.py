"""Sends batches of script calls to Redis, over connections that one thread uses at a time."""

import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import chain

from redis import exceptions

from django_distlock._stores.base import Chore, NotDurable, Replies
from django_distlock._stores.operations import Operation
from django_distlock._stores.redis.calls import calls_for
from django_distlock._stores.redis.layout import Layout
from django_distlock._stores.redis.replies import reply_to
from django_distlock._stores.redis.scripts import Call, milliseconds
from django_distlock._stores.redis.topology import FAILURES, Connection, ShardSilent, Topology
from django_distlock._support.clock import monotonic
from django_distlock.exceptions import LockUnavailable

# The bucket is elsewhere, or on its way there. The script did not run.
_RELOCATED = (exceptions.AskError, exceptions.TryAgainError)
_FROM_THE_RIGHT_NODE = (exceptions.NoScriptError, *_RELOCATED)  # But not their subclass, MOVED.
_RELOCATION_PAUSE = 0.02
_LONGEST_SEARCH = 0.5
_LONGEST_REPLICA_WAIT = 1.0


class Session:
    def __init__(self, topology: Topology, layout: Layout, replicas: int) -> None:
        self._topology = topology
        self._layout = layout
        self._replicas = replicas
        self._connections: dict[Hashable, Connection] = {}

    def run(
        self,
        operations: Sequence[Operation],
        timeout: float | None = None,
        meanwhile: Chore | None = None,
    ) -> Replies:
        limit = self._topology.timeout
        timeout = limit if timeout is None else min(timeout, limit)
        if len(operations) != 1:
            plans = [calls_for(self._layout, operation) for operation in operations]
            if not self._attempt(calls := list(chain(*plans)), timeout, meanwhile):
                self._recover(calls, timeout)
            return list(map(reply_to, operations, plans))
        if not self._attempt(calls := calls_for(self._layout, operations[0]), timeout, meanwhile):
            self._recover(calls, timeout)
        return [reply_to(operations[0], calls)]

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].disconnect()

    def _attempt(
        self, calls: Sequence[Call], timeout: float, meanwhile: Chore | None = None
    ) -> bool:
        """Give each call a reply or an error. Return whether there was no error."""
        try:
            if len(calls) == 1:
                node = self._topology.locate(calls[0].bucket)
                return self._exchange(node, calls, timeout, meanwhile)
            by_node = self._group_by_node(calls)
        except FAILURES as error:
            _fail(calls, error)
            return False
        patience = timeout
        for node, its_calls in by_node.items():
            self._exchange(node, its_calls, patience, meanwhile)
            meanwhile = None
            if isinstance(its_calls[0].reply, exceptions.TimeoutError):
                patience = timeout / 4  # Shards often fall silent together, as with their zone.
        return not any(isinstance(call.reply, FAILURES) for call in calls)

    def _group_by_node(self, calls: Sequence[Call]) -> dict[Hashable, list[Call]]:
        by_node = defaultdict(list)
        for call in calls:
            try:
                by_node[self._topology.locate(call.bucket)].append(call)
            except (ShardSilent, exceptions.SlotNotCoveredError) as error:
                call.reply = error
        return by_node

    def _exchange(
        self, node: Hashable, calls: Sequence[Call], timeout: float, meanwhile: Chore | None
    ) -> bool:
        # It is put back only once every reply is read, so after an interrupt at any point
        # no later call can be given an earlier call's reply.
        connection, succeeded = self._connections.pop(node, None), True
        if len(calls) > 1 and len(firsts := {call.script: call for call in calls[::-1]}) > 1:
            for call in firsts.values():  # If Redis knew only some, the others would run late.
                call.send_source = True
        try:
            if connection is None:
                connection = self._connect(node, timeout)
            if connection.socket_timeout != timeout:
                _set_timeout(connection, timeout)
            connection.send_packed_command([b"".join(map(Call.packed, calls))], False)
            if meanwhile:
                meanwhile()
            for call in calls:
                try:
                    call.reply = connection.read_response()
                except exceptions.ResponseError as error:
                    call.reply, succeeded = error, False
            if self._replicas and (refusal := self._await_replicas(connection, calls, timeout)):
                _fail([call for call in calls if call.has_granted()], refusal)
                succeeded = False  # The batch's releases are done all the same.
        except FAILURES as error:
            if connection:
                connection.disconnect()
            if isinstance(error, exceptions.TimeoutError):
                self._topology.note_timeout(node, grace=_search_time(timeout))
            _fail(calls, error)
            return False
        self._connections[node] = connection
        return succeeded

    def _connect(self, node: Hashable, timeout: float) -> Connection:
        for known in list(self._connections):
            if not self._topology.is_current(known):
                self._connections.pop(known).disconnect()
        return self._topology.connect(node, timeout)

    def _await_replicas(
        self, connection: Connection, calls: Sequence[Call], timeout: float
    ) -> Exception | None:
        """WAIT counts only the writes of its own connection, so it follows them here."""
        if not any(map(Call.has_granted, calls)):
            return None
        patience = max(0.001, min(timeout / 2, _LONGEST_REPLICA_WAIT))  # 0 would mean for ever.
        connection.send_command("WAIT", self._replicas, milliseconds(patience))
        try:
            acknowledged = connection.read_response()
        except exceptions.ResponseError as refusal:
            return refusal
        if acknowledged >= self._replicas:
            return None
        return NotDurable(
            f"Only {acknowledged} of the {self._replicas} required replicas acknowledged "
            f'the lease within {patience:g} s (DISTLOCK["REPLICAS"]).'
        )

    def _recover(self, calls: Sequence[Call], timeout: float) -> None:
        """Try again where that can help. Every script is safe to run twice."""
        deadline = monotonic() + timeout
        reconnected: set[int] = set()
        while True:
            again = []
            for position, call in enumerate(calls):
                if isinstance(call.reply, exceptions.NoScriptError) and not call.send_source:
                    call.send_source = True
                elif isinstance(call.reply, _RELOCATED):
                    if monotonic() > deadline:
                        continue
                elif isinstance(call.reply, ShardSilent):
                    continue
                elif isinstance(call.reply, FAILURES) and position not in reconnected:
                    reconnected.add(position)
                    call.repeated |= _may_have_run(call.reply)
                else:
                    continue
                again.append(call)
            if not again:
                break
            self._prepare_retry([call.reply for call in again], timeout)
            self._attempt(again, timeout)
        for call in calls:
            if isinstance(call.reply, FAILURES):
                call.reply = _translate(call.reply)

    def _prepare_retry(self, errors: list[Exception], timeout: float) -> None:
        if any(isinstance(error, _RELOCATED) for error in errors):
            time.sleep(_RELOCATION_PAUSE)
        # By its text, since Redis 6.2 wraps this error in another.
        if any("read only replica" in str(error) for error in errors):
            self._topology.note_demotion()
        if any(type(error) not in _FROM_THE_RIGHT_NODE for error in errors):
            self._topology.refresh(_search_time(timeout))


def _set_timeout(connection: Connection, timeout: float) -> None:
    """Only redis-py 8 has a public way. fakeredis, which users test with, has no real socket."""
    connection.socket_timeout = timeout
    if hasattr(connection._sock, "settimeout"):
        connection._sock.settimeout(timeout)


def _fail(calls: Sequence[Call], error: Exception) -> None:
    for call in calls:
        call.reply = error


def _search_time(timeout: float) -> float:
    return min(timeout / 2, _LONGEST_SEARCH)


def _may_have_run(error: Exception) -> bool:
    """A plain ERR can come from halfway through a script, as when its slot is migrating."""
    refusal = exceptions.ResponseError
    return type(error) is refusal or not isinstance(error, refusal)


def _translate(failure: Exception) -> LockUnavailable:
    if isinstance(failure, _RELOCATED):
        problem = "is still migrating the lock's slot"
    elif isinstance(failure, exceptions.ResponseError):
        problem = "refused the command"
    else:
        problem = "is unreachable"
    error = LockUnavailable(f"Redis {problem}: {failure}")
    error.__cause__ = failure
    return error
