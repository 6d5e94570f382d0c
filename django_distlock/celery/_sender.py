"""Sending a call, or answering it with its twin."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from traceback import walk_stack
from typing import Any

from celery.signals import before_task_publish
from celery.utils.time import maybe_make_aware

from django_distlock._support.durations import LONGEST, SHORTEST_LEASE
from django_distlock._tasks.claims import Sender
from django_distlock._tasks.messages import Message
from django_distlock._tasks.policy import run_name
from django_distlock._unique.sending import DuplicateTask
from django_distlock.celery import _headers, _results
from django_distlock.celery._revocations import is_void

# Someone waits for a message that has any of these, so it is never dropped as a duplicate.
AWAITED_BY = ("link", "link_error", "chain", "chord", "group_id")

_published: ContextVar[list[dict[str, Any]]] = ContextVar("distlock_published")


def send(task: Any, options: dict[str, Any], publish: Callable[[], Any], must_send: bool) -> Any:
    """``options`` are those that ``publish`` will use, with the id and our headers."""
    policy, task_id, headers = task._rules.policy, options["task_id"], options["headers"]
    nesting = options.get("replaced_task_nesting")
    identity = _headers.message_identity(task_id, options.get("retries"), nesting)
    message = Message(run_name(task.name, headers[_headers.KEY]), identity)
    life, sender = claim_life(task, options), Sender(policy, message, task_id)
    if must_send:
        sender.claim_if_free()
    elif twin := sender.find_twin(partial(is_void, task)):
        if policy.raises and not _is_from_beat(headers):
            raise DuplicateTask(task.name, twin.task_id)
        return _results.of_twin(
            task, twin.task_id, options.get("ignore_result", task.ignore_result)
        )

    published: list[dict[str, Any]] = []
    previous = _published.set(published)
    try:
        result = sender.publish(publish)
    finally:
        _published.reset(previous)
    sender.confirm(life, task_id, _headers.call_of(published[0]) if published else "")
    return _results.own(result)


def claim_life(task: Any, options: dict[str, Any]) -> float:
    """Until a while after the ETA, and no longer than the message itself."""
    life = max(0.0, _seconds_until(task, options.get("countdown") or options.get("eta") or 0))
    life += task._rules.policy.queue_ttl
    expires = options.get("expires", task.expires)
    if expires is not None:
        life = min(life, _seconds_until(task, expires))
    return min(max(life, SHORTEST_LEASE), LONGEST)


@before_task_publish.connect
def _before_publish(headers: dict[str, Any], properties: dict[str, Any], **kwargs: object) -> None:
    if _headers.KEY not in headers:
        return
    # Read once they are sent, since a base class or a later receiver may mask the arguments.
    _published.get([]).append(headers)
    if _headers.TICKET in headers:
        # RabbitMQ would drop it unseen, and its line would wait. A worker reports the expiry.
        properties.pop("expiration", None)


def _is_from_beat(headers: dict[str, Any]) -> bool:
    """The oldest releases of Celery have no header for it."""
    callers = (frame.f_globals.get("__name__") for frame, _ in walk_stack(None))
    return bool(headers.get("celery_beat_task")) or "celery.beat" in callers


def _seconds_until(task: Any, moment: float | str | datetime) -> float:
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment)
    if isinstance(moment, datetime):
        return maybe_make_aware(moment, tz=task.app.timezone).timestamp() - time.time()
    return moment
