"""Splits an operation into steps that each change one row, and joins their replies."""

from dataclasses import dataclass
from typing import Any

from django_distlock._stores import operations as op
from django_distlock._stores.database.rows import lock_key, mark_key
from django_distlock.exceptions import LockUnavailable


@dataclass(slots=True)
class Step:
    operation: op.Operation
    key: str
    also_reads: str = ""  # The key of a second row.
    reply: Any = None
    repeated: bool = False  # True once a write may have been stored without our hearing of it.
    is_newcomer: bool = False  # The backlog did not have its waiter before it was last applied.


def steps_of(prefix: str, operation: op.Operation) -> list[Step]:
    match operation:
        case op.Acquire() | op.Release():  # First, as the commonest.
            pass
        case op.Renew(leases):
            return [Step(op.Renew([lease]), lock_key(prefix, lease[0])) for lease in leases]
        case op.Confirm(leases):
            return [Step(op.Confirm([lease]), lock_key(prefix, lease[0])) for lease in leases]
        case op.ListHolders(names, reports):
            return [Step(op.ListHolders([name], reports), lock_key(prefix, name)) for name in names]
        case op.ListNames():
            return [Step(operation, "")]
        case op.Mark(name, message) | op.ReadMark(name, message):
            return [Step(operation, mark_key(prefix, name, message))]
        case op.Start(name, message=message):
            return [Step(operation, lock_key(prefix, name), mark_key(prefix, name, message))]
    return [Step(operation, lock_key(prefix, operation.name))]


def reply_to(operation: op.Operation, steps: list[Step]) -> Any:
    replies = [step.reply for step in steps]
    if isinstance(operation, (op.Renew, op.Confirm)):
        return [reply if isinstance(reply, LockUnavailable) else reply[0] for reply in replies]
    for reply in replies:
        if isinstance(reply, LockUnavailable):
            return reply
    if isinstance(operation, op.ListHolders):
        return [holder for reply in replies for holder in reply]
    if isinstance(operation, (op.Release, op.Evict)):
        return replies[0] or steps[0].repeated  # A repeat may find its first attempt's work.
    return replies[0]
