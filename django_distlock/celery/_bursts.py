"""``debounce``: a burst of twins is one waiting call, which each of them rewrites and puts off."""

from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

from django.db import IntegrityError, connections, transaction
from django.db.models import F
from django.db.models.functions import Least

from django_distlock._support.database_time import EpochNow
from django_distlock._support.durations import Duration, seconds
from django_distlock._support.text import encode
from django_distlock._tasks.policy import Policy
from django_distlock.celery import _backlog, _copies, _headers
from django_distlock.celery._copies import Call
from django_distlock.celery._sender import message_of, unsent_row
from django_distlock.exceptions import LockUnavailable
from django_distlock.signals import logger

UNJOINED = _backlog.OUTBOX + "debounced"  # The line of calls that join once they are committed.

_SENT = "0"  # Its id is new, so it needs no time to tell it from an earlier call.


class Debounce(NamedTuple):
    quiet: float
    longest: float


def debounce_from(
    policy: Policy, quiet: Duration | None, longest: Duration | None
) -> Debounce | None:
    if quiet is None:
        if longest is not None:
            raise ValueError(f"debounce_max needs debounce, which {policy.task_name} does not set.")
        return None
    if policy.raises or not policy.takes_claims:
        raise ValueError(
            "debounce answers a whole burst with one run, so it takes no on_duplicate."
        )
    quiet = seconds("debounce", quiet)
    if longest is None:
        return Debounce(quiet, 10 * quiet)
    return Debounce(quiet, seconds("debounce_max", longest, minimum=quiet))


def line_of(run: str) -> str:
    return _backlog.BURST + sha256(encode(run)).hexdigest()[:40]


def join(task: Any, call: Call, stored_as: int | None = None) -> str:
    """Return the id of the burst's run, which is the call's own if it begins the burst."""
    call, own_id = call.but({_headers.SENT: _SENT}), call.options["task_id"]
    _copies.as_row(task, call)  # So that unfit arguments raise as they would when sent.
    try:
        task_id = _backlog.off_the_loop(partial(_store, task, call, stored_as))
    except _backlog.NoBacklog as error:
        raise LockUnavailable(f"The table of waiting calls cannot be used. {error}") from error
    if task_id == own_id:
        using, announce = _backlog.all_calls().db, partial(_announce, task, call)
        if connections[using].vendor == "sqlite" and connections[using].in_atomic_block:
            transaction.on_commit(announce, using)  # No worker can see the row before.
        else:
            announce()
    return task_id


def _store(task: Any, call: Call, stored_as: int | None) -> str:
    while not (task_id := _try_to_join(task, call)):
        pass
    _supersede(message_of(task, call.options).name, stored_as)
    return task_id


def _try_to_join(task: Any, call: Call) -> str | None:
    """None if the burst has just begun or ended."""
    quiet, longest = task._rules.debounce
    message, own_id = message_of(task, call.options), call.options["task_id"]
    line, due = line_of(message.name), EpochNow() + quiet
    with _backlog.table(apart=True) as calls:
        burst = calls.filter(burst=line)
        if task_id := burst.values_list("task_id", flat=True).first():
            root_id = task_id if call.options["root_id"] == own_id else call.options["root_id"]
            fields = _copies.as_row(task, call.but({}, task_id=task_id, root_id=root_id))
            fields["wake_after"] = Least(due, F("since") + longest)
            return task_id if burst.filter(task_id=task_id).update(**fields) else None
        try:
            calls.create(line=line, burst=line, wake_after=due, **unsent_row(task, call))
        except IntegrityError:
            return None
        return str(own_id)


def _supersede(run: str, last_id: int | None) -> None:
    """Or a sweep would bring back the older arguments of a call whose sender has died."""
    with _backlog.table(apart=True) as calls:
        unjoined = calls.filter(line=UNJOINED, run=run).values_list("id", flat=True)
        if older := [each for each in unjoined if not last_id or each <= last_id]:
            calls.filter(id__in=older, ticket="").delete()


def _announce(task: Any, call: Call) -> None:
    """A worker must watch the clock. Without this message, a sweep has one do so."""
    try:
        _copies.publish(task.app, task.name, call.but({_headers.BURST: 1}, expires=None))
    except Exception as error:  # Brokers have no common error.
        logger.warning("A debounced call of %s is stored, and may run late: %r", task.name, error)
