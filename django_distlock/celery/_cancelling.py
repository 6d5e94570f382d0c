"""Takes waiting calls out of their lines for good, for an operator or a revocation."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from celery import current_app
from django.db.models import QuerySet

from django_distlock._conf import get_config
from django_distlock._patches.celery import before_revoke
from django_distlock._tasks.messages import Message, drop_claims
from django_distlock._tasks.store import tolerating_outage
from django_distlock.celery import _backlog
from django_distlock.celery._revocations import REMOVED, mark_revoked, report_cancelled
from django_distlock.celery._sweep import waker_for
from django_distlock.celery._waker import leaving_failure_to_the_sweep
from django_distlock.signals import logger

_BATCH = 500
_MOST_WAKINGS = 20


class Cancelled(NamedTuple):
    task_name: str
    task_id: str
    call: str


def cancel(calls: "QuerySet[Any]", app: Any = current_app) -> list[Cancelled]:
    """Return those that were still waiting. What fails after the table's update, a sweep does."""
    ticket = f"cancelled:{_backlog.new_ticket()}"  # Tells ours from those of another operator.
    waiting = calls.filter(line__gt="", ticket="").order_by("id")
    found = list(waiting.values_list("id", "line"))
    rows, ended = calls.model.objects.using(calls.db), []
    for start in range(0, len(found), _BATCH):
        batch = rows.filter(id__in=[row_id for row_id, _ in found[start : start + _BATCH]])
        batch.filter(ticket="").update(
            ticket=ticket, line=_backlog.CANCELLED, wake_after=0, burst=None
        )
        ours = batch.filter(ticket=ticket).order_by("id")
        ended += ours.values_list(*Cancelled._fields, "run", "identity")
    if not ended:
        return []
    with tolerating_outage("cancelled calls"):
        for start in range(0, len(ended), _BATCH):
            drop_claims(Message(*each[-2:]) for each in ended[start : start + _BATCH])
    with leaving_failure_to_the_sweep(_backlog.CANCELLED):
        report_cancelled(app, waker_for(app, get_config().ttl).memory)
        # A process that serves pages may not have imported the tasks. A sweep then does the rest.
        for task_name, task_id, *_ in ended[:_BATCH]:
            if task_name not in app.tasks:
                app.backend.mark_as_revoked(task_id, "revoked")
    wake(list(dict.fromkeys(line for _, line in found))[:_MOST_WAKINGS], app)
    return [Cancelled(*each[:-2]) for each in ended]


def wake(lines: Iterable[str], app: Any = current_app) -> None:
    """Only an app that knows a line's task is sure to have the right broker."""
    for line in lines:
        with leaving_failure_to_the_sweep(line):
            with _backlog.table() as calls:
                name = calls.filter(line=line).values_list("task_name", flat=True).first()
            if rules := getattr(app.tasks.get(name), "_rules", None):
                waker_for(app, rules.policy.lease, rules.policy.queue_ttl).wake(line)


def revoke(app: Any, task_ids: Collection[str]) -> None:
    def cancel_them() -> None:
        with _backlog.table(apart=True) as calls:
            cancel(calls.filter(task_id__in=list(task_ids)), app)

    # First, since a worker that is parking one of them looks for the mark afterwards.
    mark_revoked(task_ids)
    try:
        _backlog.off_the_loop(cancel_them)
    except _backlog.NoBacklog as error:
        logger.warning("Revoked calls could not be looked for among those that wait. %s", error)
    else:
        mark_revoked(task_ids, REMOVED)


before_revoke(revoke)
