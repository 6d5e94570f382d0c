"""A revoked call stands for no twin, from the moment that ``revoke()`` returns.

Celery only broadcasts a revocation, and a worker acts on it when the message is due. So the
revoking process also leaves a mark in the store. The next sender finds it there, and so does a
worker that was started after the broadcast.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from django_distlock._support.database_time import EpochNow
from django_distlock._tasks.messages import Message
from django_distlock._tasks.store import mark, marks, tolerating_outage
from django_distlock.celery import _backlog, _copies, _headers

REMOVED = "removed"  # From the table, so that the workers need not all look there.

_REPORTED = "cancelled:reported"  # The ticket of a call that stays only for its claim.
_MEMORY = 3 * 3600  # As long as a worker's.
_BATCH = 200
_SECONDS_TO_REPORT = 10


def is_revoked(task_id: str) -> bool:
    return any(marks([_name(task_id)], "revoked"))


def mark_revoked(task_ids: Collection[str], note: str = "revoked") -> None:
    with tolerating_outage("revoked calls"):
        mark(map(_name, task_ids), note, "finished", _MEMORY)


def still_in_the_table(task_ids: Collection[str]) -> list[str]:
    """Those that may be, since no process has said that it removed them."""
    with tolerating_outage("revoked calls"):
        notes = marks(map(_name, task_ids), REMOVED)
        return [each for each, note in zip(task_ids, notes, strict=True) if not note]
    return list(task_ids)


def report_cancelled(app: Any, memory: float) -> bool:
    """Store REVOKED for some cancelled calls, which fails their chords. True if more may wait."""
    with _backlog.table(apart=True) as calls:
        due = calls.filter(line=_backlog.CANCELLED, wake_after__lte=EpochNow())
        ids = list(due.filter(task_name__in=list(app.tasks)).values_list("id", flat=True)[:_BATCH])
    is_store_up = True
    for row_id in ids:
        with _backlog.table(apart=True) as calls:
            is_ours = due.filter(id=row_id).update(wake_after=EpochNow() + _SECONDS_TO_REPORT)
            row = calls.filter(id=row_id).first() if is_ours else None
        if not row:
            continue
        task, call = app.tasks[row.task_name], None
        with suppress(_copies.Unsendable):
            call = _copies.read(app, row)
        context, life = (_copies.context_of(call), memory + call.eta_in) if call else (None, memory)
        is_store_up = is_store_up and _end_in_the_store(row, call, life)
        if row.ticket != _REPORTED:  # A chord must not hear of a call twice.
            is_stored = not (task.ignore_result or (context and context.ignore_result))
            task.backend.mark_as_revoked(row.task_id, "revoked", context, store_result=is_stored)
        with _backlog.table(apart=True) as calls:
            fields = _backlog.emptied(life) if is_store_up else {"ticket": _REPORTED}
            calls.filter(id=row_id).update(**fields)
    return len(ids) == _BATCH


def _end_in_the_store(row: Any, call: _copies.Call | None, life: float) -> bool:
    with tolerating_outage(row.run):
        if call:  # Its first message may yet come, if it was a stand-in that waited.
            sent = call.options["headers"].get(_headers.SENT, "")
            Message(row.run, row.identity, sent).mark("finished", life)
        Message(row.run, row.identity).drop_claim()
        return True
    return False


def _name(task_id: str) -> str:
    return f"task-revoked:{task_id}"
