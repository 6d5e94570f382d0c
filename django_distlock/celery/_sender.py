"""Sending a call, or answering it with its twin."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from math import inf
from traceback import walk_stack
from typing import Any

from celery.signals import before_task_publish
from celery.utils.time import maybe_make_aware

from django_distlock._support.database_time import EpochNow
from django_distlock._support.durations import LONGEST, SHORTEST_LEASE
from django_distlock._tasks.claims import Sender
from django_distlock._tasks.messages import Message
from django_distlock._tasks.policy import run_name
from django_distlock._unique.sending import DuplicateTask
from django_distlock.celery import _copies, _headers, _results, _twins

_published: ContextVar[list[dict[str, Any]]] = ContextVar("distlock_published")


def send(task: Any, options: dict[str, Any], publish: Callable[..., Any], must_send: bool) -> Any:
    """``options`` are those that ``publish`` will use, with the id and our headers."""
    sender, own = sender_of(task, options), options["headers"]
    if must_send:
        sender.claim_if_free()
    elif twin := _twins.find_twin(
        task, sender, lambda headers, **more: publish(headers=own | headers, **more)
    ):
        if task._rules.policy.raises and not _is_from_beat(options):
            raise DuplicateTask(task.name, twin.task_id)
        ignored = options.get("ignore_result", task.ignore_result)
        return _results.of_twin(task, twin.task_id, ignored)
    return _results.own(publish_claimed(task, sender, options, publish))


def message_of(task: Any, options: dict[str, Any]) -> Message:
    counts = (options.get("retries"), options.get("replaced_task_nesting"))
    identity = _headers.message_identity(options["task_id"], *counts)
    return Message(run_name(task.name, options["headers"][_headers.KEY]), identity)


def sender_of(task: Any, options: dict[str, Any]) -> Sender:
    return Sender(task._rules.policy, message_of(task, options), options["task_id"])


def unsent_row(task: Any, call: _copies.Call) -> dict[str, Any]:
    """The fields of a call that waits in the table before it has been sent."""
    message = message_of(task, call.options)
    return _copies.as_row(task, call) | {
        "key": _headers.row_key(message, call.options["headers"][_headers.SENT]),
        "task_id": call.options["task_id"],
        "identity": message.identity,
        "run": message.name,
        "limit": 0,
        "since": EpochNow(),
    }


def publish_claimed(
    task: Any, sender: Sender, options: dict[str, Any], publish: Callable[[], Any]
) -> Any:
    life, published = claim_life(task, options), list[dict[str, Any]]()
    resending = _twins.resending(task, options, *_times_of(task, options))
    previous = _published.set(published)
    try:
        result = sender.publish(publish)
    finally:
        _published.reset(previous)
    call = _headers.call_of(published[0]) if published else ""
    sender.confirm(life, {"task_id": options["task_id"], "call": call, "resending": resending})
    return result


def claim_life(task: Any, options: dict[str, Any]) -> float:
    """Until a while after the ETA, and no longer than the message itself."""
    eta_in, expires_in = _times_of(task, options)
    life = min(eta_in + task._rules.policy.queue_ttl, expires_in, LONGEST)
    return float(max(life, SHORTEST_LEASE))


def _times_of(task: Any, options: dict[str, Any]) -> tuple[float, float]:
    """The seconds until its ETA, and until it expires."""
    eta_in = max(0.0, _seconds_until(task, options.get("countdown") or options.get("eta") or 0))
    expires = options.get("expires", task.expires)
    return eta_in, inf if expires is None else _seconds_until(task, expires)


@before_task_publish.connect
def _before_publish(headers: dict[str, Any], properties: dict[str, Any], **kwargs: object) -> None:
    if _headers.KEY not in headers:
        return
    # Read once they are sent, since a base class or a later receiver may mask the arguments.
    _published.get([]).append(headers)
    if _headers.TICKET in headers:
        # RabbitMQ would drop it unseen, and its line would wait. A worker reports the expiry.
        properties.pop("expiration", None)


def _is_from_beat(options: dict[str, Any]) -> bool:
    """Or from django-celery-beat's admin. The oldest releases of Celery have no header for it."""
    said = options | options["headers"]
    callers = (frame.f_globals.get("__name__") for frame, _ in walk_stack(None))
    return (
        any(map(said.get, ("celery_beat_task", "periodic_task_name"))) or "celery.beat" in callers
    )


def _seconds_until(task: Any, moment: float | str | datetime) -> float:
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment)
    if isinstance(moment, datetime):
        return maybe_make_aware(moment, tz=task.app.timezone).timestamp() - time.time()
    return moment
