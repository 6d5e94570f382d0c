"""The sender's side: claim, publish, and confirm the claim."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from celery import states
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend
from celery.signals import after_task_publish
from celery.utils.time import maybe_make_aware

from django_distlock._leases.actors import current_actor
from django_distlock._leases.holds import find_hold
from django_distlock._stores.records import Description
from django_distlock._support.durations import LONGEST, SHORTEST_LEASE
from django_distlock._unique.messages import Message, Twin
from django_distlock.celery.keys import call_of
from django_distlock.exceptions import LockError, LockUnavailable
from django_distlock.signals import logger

# A claim is this short until its message is published, in case the sender dies in between.
SENDING_LIFE = 5.0

_published: ContextVar[dict[str, Any]] = ContextVar("distlock_published_headers")


class DuplicateTask(LockError):
    """A twin is queued or running, and the task has ``on_duplicate="raise"``."""

    def __init__(self, task_name: str, task_id: str) -> None:
        super().__init__(task_name, task_id)
        self.task_name = task_name
        self.task_id = task_id

    def __str__(self) -> str:
        return f"{self.task_name} is already queued or running, as {self.task_id}."


def find_twin(task: Any, message: Message, holder: Description) -> Twin | None:
    """Return a twin that the caller can rely on, or else take the claim."""
    # A run that sends itself again wants another run, not its own result.
    yield_to_run = task.unique_until == "finished" and not find_hold(current_actor(), message.name)
    pause = 0.001
    while twin := message.claim(holder, SENDING_LIFE, yield_to_run=yield_to_run):
        if twin.state == "sending":  # Its publish may yet fail, and this call would be lost.
            time.sleep(pause)
            pause = min(2 * pause, 0.1)
        elif not twin.task_id:  # A direct call, which has no result to share.
            yield_to_run = False
        elif twin.state == "queued" and _was_revoked(task, twin.task_id):
            message.drop_claim(twin)
        else:
            return twin
    return None


def publish_claimed(
    message: Message, holder: Description, life: float, publish: Callable[[], Any]
) -> Any:
    headers: dict[str, Any] = {}
    previous = _published.set(headers)
    try:
        result = publish()
    except BaseException:
        with tolerating_outage(message):
            message.drop_claim()
        raise
    finally:
        _published.reset(previous)
    with tolerating_outage(message):
        message.confirm_claim(holder.plus(call=call_of(headers)), life)
    return result


@after_task_publish.connect
def _note_headers(headers: dict[str, Any], **kwargs: object) -> None:
    """As they were sent, since a base class or a signal's receiver may mask the arguments."""
    if (published := _published.get(None)) is not None:
        published.update(headers)


def claim_life(task: Any, options: dict[str, Any], queue_ttl: float) -> float:
    """Until a while after the ETA, and no longer than the message itself."""
    life = max(0.0, _seconds_until(task, options.get("countdown") or options.get("eta") or 0))
    life += queue_ttl
    expires = options.get("expires", task.expires)
    if expires is not None:
        life = min(life, _seconds_until(task, expires))
    return min(max(life, SHORTEST_LEASE), LONGEST)


@contextmanager
def tolerating_outage(message: Message) -> Iterator[None]:
    """For steps whose failure can cost an extra run, but never an overlap or a lost task."""
    try:
        yield
    except LockUnavailable as error:
        logger.warning("The state of %r could not be updated. %s", message.name, error)


def _seconds_until(task: Any, moment: float | str | datetime) -> float:
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment)
    if isinstance(moment, datetime):
        return maybe_make_aware(moment, tz=task.app.timezone).timestamp() - time.time()
    return moment


def _was_revoked(task: Any, task_id: str) -> bool:
    """A worker discards a revoked message only when it is due, but stores the state at once."""
    backend = task.backend
    if isinstance(backend, (DisabledBackend, RPCBackend)):
        return False
    return bool(backend.get_state(task_id) == states.REVOKED)
