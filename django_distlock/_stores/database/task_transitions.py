"""The operations on claims and marks, as changes to a row. Each has a twin in Lua."""

from django_distlock._stores import operations as op
from django_distlock._stores.database.queueing import grant, milliseconds, next_to_end, restart
from django_distlock._stores.database.rates import admit
from django_distlock._stores.database.rows import Row


def claim(row: Row, request: op.Claim) -> op.Rival | None:
    queued, run = row.lock(request.name + op.CLAIM_SUFFIX), row.lock(request.name)
    for lock in (queued, run) if request.yield_to_run else (queued,):
        for owner, held in lock.holders.items():
            if owner != request.owner:
                holder = held.as_holder(lock.name, row.now_ms)
                return op.Rival("queued" if lock is queued else "running", owner, holder)
    grant(row, queued, request.owner, milliseconds(request.lease), request.description)
    return None


def start(row: Row, request: op.Start, marked: Row) -> int | op.Unstarted:
    queued, run = row.lock(request.name + op.CLAIM_SUFFIX), row.lock(request.name)
    own, running = run.holders.get(request.owner), next_to_end(run)
    reply: int | op.Unstarted
    if marked.mark and (state := marked.mark[0]) != "waiting":
        reply = state
    elif running and not own:
        # The message will be deferred, and goes on standing for its twins.
        restart(row, queued, request.queued_owner, request.claim_lease)
        return "busy"
    else:
        lease_ms, token = milliseconds(request.lease), own.token if own else 0
        reply = grant(row, run, request.owner, lease_ms, request.description, token)
    for owner in (request.sending_owner, request.queued_owner):
        row.changed |= queued.holders.pop(owner, None) is not None
    return reply


def mark(row: Row, request: op.Mark) -> None:
    row.mark = (request.state, row.now_ms + milliseconds(request.life))
    row.changed = True


def read_mark(row: Row, request: op.ReadMark) -> op.MessageState | None:
    return row.mark[0] if row.mark else None


TASK_TRANSITIONS = (claim, start, mark, read_mark, admit)
