"""Turns what scripts replied into the reply to an operation."""

from collections.abc import Iterator, Sequence
from typing import Any

from django_distlock._stores import operations as op
from django_distlock._stores.records import Holder, QueuedCaller, StoredLease, StoredWaiter
from django_distlock._stores.redis.scripts import Call
from django_distlock._support.text import decode
from django_distlock.exceptions import LockUnavailable


def reply_to(operation: op.Operation, calls: Sequence[Call]) -> Any:
    if type(operation) is op.Acquire and type(token := calls[0].reply) is int:
        return token
    if type(operation) is op.Release and calls[0].reply == 1:
        return True
    if isinstance(operation, (op.Renew, op.Confirm)):
        return _for_each_lease(calls, len(operation.leases))
    for call in calls:
        if isinstance(reply := call.reply, LockUnavailable):
            return reply
    match operation:
        case op.Release() | op.Evict():
            return bool(reply) or call.repeated  # A repeat may find its first attempt's work.
        case op.Acquire():
            now_us, next_end_ms, record = reply
            holder = _holder(operation.name, record, now_us // 1000)
            return op.Busy(now_us, next_end_ms / 1000, holder, bool(operation.address))
        case op.CheckIn():
            return op.CheckedIn(reply[0] / 1000, [decode(owner) for owner in reply[1:]])
        case op.Transfer() | op.RaiseToken():
            return reply or None
        case op.IsHeld() | op.Report():
            return bool(reply)
        case op.ListNames():
            return [decode(name) for call in calls for name in call.reply]
        case op.ListHolders(names):
            return [holder for call in calls for holder in _holders(names, call)]
        case op.ListWaiters(name):
            queue = zip(reply[1::2], reply[2::2], strict=True)
            return [_waiter(name, owner, record, now_ms=reply[0]) for owner, record in queue]
        case op.Claim(name) if reply:
            state, owner, record, now_ms = reply
            name += op.CLAIM_SUFFIX if state == b"queued" else ""
            return op.Rival(state.decode(), decode(owner), _holder(name, record, now_ms))
        case op.Start():
            return reply if isinstance(reply, int) else reply.decode()
        case op.Admit():
            return reply if isinstance(reply, int) else op.NoRoom(reply[0] / 1000, bool(reply[1]))
        case op.ReadMark():
            return reply.decode() or None
    return None


def _for_each_lease(calls: Sequence[Call], count: int) -> list[bool | LockUnavailable]:
    answers: list[Any] = [None] * count
    for call in calls:
        failed = isinstance(call.reply, LockUnavailable)
        for index, position in enumerate(call.positions):
            answers[position] = call.reply if failed else bool(call.reply[index])
    return answers


def _holders(names: Sequence[str], call: Call) -> Iterator[Holder]:
    now_ms, *fields = call.reply
    for number, waiters, record in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        yield _holder(names[call.positions[number - 1]], record, now_ms, waiters)


def _holder(name: str, record: bytes, now_ms: int, waiters: int = 0) -> Holder:
    *numbers, kind, details = record.decode().split(" ", 5)
    return StoredLease._make([*map(int, numbers), kind, details]).as_holder(name, now_ms, waiters)


def _waiter(name: str, owner: bytes, record: bytes, now_ms: int) -> QueuedCaller:
    *numbers, _direct, channel, kind, details = record.decode().split(" ", 7)
    waiter = StoredWaiter._make([*map(int, numbers), channel, kind, details])
    return waiter.as_caller(name, decode(owner), now_ms)
