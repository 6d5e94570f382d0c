"""``delay_on_commit``: a waiting call that is stored in its caller's transaction.

The caller sends it after the commit, and a sweep sends it if it does not start. If a twin is queued
then, the row only stays until that twin starts, since its run will see what was committed.
"""

from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4

from django.apps import apps
from django.core import checks
from django.db import DEFAULT_DB_ALIAS, transaction
from kombu.exceptions import ContentDisallowed, OperationalError

from django_distlock._support.database_time import EpochNow
from django_distlock._tasks.claims import Sender
from django_distlock._tasks.messages import Twin
from django_distlock._tasks.store import tolerating_outage
from django_distlock._unique.sending import DuplicateTask
from django_distlock.celery import _backlog, _bursts, _copies, _headers, _sender, _twins
from django_distlock.celery._copies import Call
from django_distlock.celery._waker import OUT_OF_TURN, fail, flag, leaving_failure_to_the_sweep
from django_distlock.signals import logger

# By what becomes of the call: a twin may answer for it, it is sent as it is, or it joins a burst.
UNIQUE, ALONE, DEBOUNCED = _backlog.OUTBOX + "unique", _backlog.OUTBOX + "alone", _bursts.UNJOINED

_SENDERS_TIME = 5.0  # The next sweep after this takes over.
_BATCH = 200


def store(task: Any, call: Call, line: str) -> None:
    calls, due = _backlog.all_calls(), EpochNow() + _SENDERS_TIME
    row = calls.model(line=line, wake_after=due, **_sender.unsent_row(task, call))
    insert = partial(row.save, using=calls.db, force_insert=True)
    is_durable = calls.db == DEFAULT_DB_ALIAS

    def after_commit() -> None:
        if not is_durable:
            insert()
        twin_id = ""
        with leaving_failure_to_the_sweep(line):
            twin_id = _send(task, row, is_callers=True)
        if twin_id:
            raise DuplicateTask(task.name, twin_id)

    if is_durable:
        insert()
    transaction.on_commit(after_commit)


def send_due(app: Any, line: str, task_names: Collection[str]) -> None:
    """All that were never sent, but few of the others: they may only be in a long queue."""
    after = 0
    while rows := _due(line, task_names, "id", wakings=0, id__gt=after):
        _send_all(app, rows)
        after = rows[-1].id
    _send_all(app, _due(line, task_names, "wake_after", wakings__gt=0))


def answer_twins(run: str, memory: float) -> None:
    """A run is about to start, and so answers for the twins that are committed and unsent."""
    with suppress(_backlog.NoBacklog), _backlog.table() as calls:
        unsent = calls.filter(line=UNIQUE, run=run, wakings=0)
        # Read first: on MySQL an UPDATE would wait for open transactions, and then take theirs too.
        while ids := list(unsent.values_list("id", flat=True)[:_BATCH]):
            unsent.filter(id__in=ids).update(ticket="twin", **_backlog.emptied(memory))


def _due(line: str, task_names: Collection[str], order: str, **where: Any) -> list[Any]:
    with _backlog.table() as calls:
        due = calls.filter(line=line, task_name__in=task_names, wake_after__lte=EpochNow(), **where)
        return list(due.order_by(order)[:_BATCH])


def _send_all(app: Any, rows: list[Any]) -> None:
    """One that cannot be sent now must not hold up the others, unless the broker is down."""
    for row in rows:
        task = app.tasks[row.task_name]
        try:
            _send(task, row, is_callers=False)
        except OperationalError:
            raise
        except Exception as error:
            logger.warning("%s[%r] could not be sent, and stays: %r", task.name, row.task_id, error)
            _unended(row).update(wake_after=EpochNow() + task._rules.policy.lease)


def _send(task: Any, row: Any, *, is_callers: bool) -> str:
    """Return the id of the twin that the caller must be told of, if any."""
    try:
        return _offer(task, row, _copies.read(task.app, row, is_own=is_callers), is_callers)
    except _copies.Unsendable as error:
        if isinstance(error.__cause__, ContentDisallowed):  # Another worker may accept it.
            raise
        fail(task.app, row, error, _copies.memory_of(task.app, task._rules.policy.queue_ttl))
        return ""


def _offer(task: Any, row: Any, call: Call, is_callers: bool) -> str:
    policy, sender = task._rules.policy, _sender.sender_of(task, call.options)
    if row.line == DEBOUNCED and task._rules.debounce:
        if _unended(row).exists():  # Or a later call has taken its place.
            _bursts.join(task, call.but({}, task_id=str(uuid4())), stored_as=row.id)
        return ""
    if row.line == UNIQUE and not row.wakings:
        is_told = policy.raises and is_callers
        if twin := _find_twin(task, row, call, sender, is_run_enough=is_told):
            if is_told and twin.task_id != row.task_id:
                _unended(row).delete()
                return twin.task_id
            if not is_callers:
                _unended(row).update(wake_after=EpochNow() + policy.lease)
            return ""
    elif policy.takes_claims and not row.wakings:  # An earlier copy may be starting just now.
        sender.claim_if_free()
    _publish(task, row, call, sender)
    return ""


def _find_twin(
    task: Any, row: Any, call: Call, sender: Sender, *, is_run_enough: bool
) -> Twin | None:
    def resend(headers: dict[str, Any], **options: Any) -> None:
        _copies.publish(task.app, task.name, call.but(headers, **options))

    with tolerating_outage(row.run):
        flag([row.run])  # First, so that a twin which is queued now sees it when it starts.
        return _twins.find_twin(task, sender, resend, is_run_enough=is_run_enough)
    return None


def _publish(task: Any, row: Any, call: Call, sender: Sender) -> None:
    if not _begin(row, task._rules.policy.lease, call.eta_in):
        if not row.wakings:
            sender.give_up()
        return
    ticketed = call.but({_headers.TICKET: f"{row.key}:{OUT_OF_TURN}{_backlog.new_ticket()}"})
    try:
        publish = partial(_copies.publish, task.app, task.name, ticketed)
        _sender.publish_claimed(task, sender, call.options, publish)
    except BaseException:
        _backlog.undo_waking(row.key, row.wakings)
        raise


def _begin(row: Any, lease: float, eta_in: float) -> bool:
    """False if someone else has sent it, or a twin has answered for it."""
    again = EpochNow() + (eta_in + _backlog.patience(lease, row.wakings))
    return bool(_unended(row).update(wakings=row.wakings + 1, wake_after=again))


def _unended(row: Any) -> Any:
    """On this thread's own connection, which in a ``TestCase`` is the only one to see the row."""
    return _backlog.all_calls().filter(key=row.key, ticket="", wakings=row.wakings)


@checks.register("distlock")
def check_durability(**kwargs: Any) -> list[checks.CheckMessage]:
    if not apps.is_installed("django_distlock") or _backlog.all_calls().db == DEFAULT_DB_ALIAS:
        return []
    message = (
        "delay_on_commit is not durable: a router keeps the waiting calls in another database than "
        "'default', so a process that dies just after a commit loses its call."
    )
    hint = "Route django_distlock.WaitingCall to 'default'."
    return [checks.Warning(message, hint=hint, id="distlock.W009")]
