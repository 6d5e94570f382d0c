"""The sender's side: enqueue a call, or answer it with its twin. Pickles name this module."""

import reprlib
import time
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from typing import Any
from uuid import uuid4

from asgiref.sync import sync_to_async
from django.db import connections, router
from django.tasks import TaskResult, TaskResultStatus
from django.tasks.backends.immediate import ImmediateBackend
from django.tasks.exceptions import TaskResultDoesNotExist, TaskResultMismatch
from django.utils.module_loading import import_string

from django_distlock._lock import waiters_of
from django_distlock._patches.django import read_from_primaries
from django_distlock._support.display import shortened
from django_distlock._support.durations import LONGEST
from django_distlock._support.fresh_reads import FreshReads
from django_distlock._tasks.claims import Sender
from django_distlock._tasks.messages import Message, Twin
from django_distlock._tasks.policy import Policy, digest_of, run_name
from django_distlock._tasks.runs import is_inside_run
from django_distlock._unique.sending import DuplicateTask

_STATUSES = {
    "queued": TaskResultStatus.READY,
    "running": TaskResultStatus.RUNNING,
    "cooling": TaskResultStatus.SUCCESSFUL,
}


@cache
def unique_class(task_class: Any) -> Any:
    """A backend may have a task class of its own. ``using()`` keeps the class and the function."""

    class UniqueTask(task_class):  # type: ignore[misc]
        __slots__ = ()

        def enqueue(self, /, *args: Any, **kwargs: Any) -> Any:
            return _enqueue(self, args, kwargs, partial(super().enqueue, *args, **kwargs))

        async def aenqueue(self, /, *args: Any, **kwargs: Any) -> Any:
            return await sync_to_async(partial(self.enqueue, *args, **kwargs))()

        def __reduce__(self) -> Any:
            options = {each.name: getattr(self, each.name) for each in fields(self) if each.init}
            del options["func"]
            return _unpickle, (self.module_path, options)

    return UniqueTask


def name_of_run(policy: Policy, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    return run_name(policy.task_name, digest_of(policy.key(args, kwargs)))


def call_of(policy: Policy, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    """Only what makes it a twin, since ``django.tasks`` has no way to mask the rest."""
    key = policy.key(args, kwargs)
    return shortened(f"({', '.join(f'{name}={reprlib.repr(key[name])}' for name in key)})")


def is_immediate(task: Any) -> bool:
    return isinstance(task.get_backend(), ImmediateBackend)


def _enqueue(task: Any, args: Any, kwargs: dict[str, Any], enqueue: Callable[[], Any]) -> Any:
    policy: Policy = task.func._distlock_policy
    name = name_of_run(policy, args, kwargs)
    if not policy.takes_claims or (is_inside_run(name) and is_immediate(task)):
        return enqueue()
    results = {}

    def is_void(twin: Twin) -> bool:
        try:
            with _reading_primaries():
                result = results[twin.task_id] = task.get_result(twin.task_id)
        except NotImplementedError:  # Nothing tells a slow call from one that has vanished.
            return twin.is_overdue(policy.lease)
        except (TaskResultDoesNotExist, TaskResultMismatch):
            # Rolled back, or not committed yet and so perhaps never, or on another backend.
            return twin.state != "cooling"
        if twin.state == "queued" and result.status == TaskResultStatus.RUNNING:
            return _is_astray(result, policy, name)
        return bool(result.is_finished and twin.state != "cooling")

    # Only the backend can give the call an id, so until then its claim goes by another.
    sender = Sender(policy, Message(name, uuid4().hex), task_id="")
    if twin := sender.find_twin(is_void):
        if policy.raises:
            raise DuplicateTask(policy.task_name, twin.task_id)
        return results.get(twin.task_id) or _stand_in(task, twin, args, kwargs)
    result = sender.publish(enqueue)
    if result.is_finished:
        sender.give_up()
        return result
    delay = max(0.0, task.run_after.timestamp() - time.time()) if task.run_after else 0.0
    life, task_id = min(delay + policy.queue_ttl, LONGEST), str(result.id)
    sender.confirm(life, {"task_id": task_id, "call": call_of(policy, args, kwargs)}, task_id)
    return result


def _reading_primaries() -> FreshReads:
    """A replica may not have the twin's row yet."""
    if router.routers:
        read_from_primaries()
    return FreshReads(list(connections))


def _is_astray(result: Any, policy: Policy, name: str) -> bool:
    """A worker has taken the call, and may have died before it could end or shorten the claim."""
    is_recent = result.started_at and time.time() < result.started_at.timestamp() + policy.lease
    if is_recent and policy.run_stands_for_twins:
        return False
    return all(waiter.task_id != str(result.id) for waiter in waiters_of(name))


class _StandIn(TaskResult):  # type: ignore[type-arg]
    """The twin's id and state, where its result cannot be fetched."""

    __slots__ = ()

    @property
    def return_value(self) -> Any:
        raise ValueError(
            "This call was a duplicate, and its backend cannot fetch the first call's result."
        )


def _stand_in(task: Any, twin: Twin, args: Any, kwargs: dict[str, Any]) -> Any:
    return _StandIn(
        task=task,
        id=twin.task_id,
        status=_STATUSES[twin.state],
        enqueued_at=None,
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def _unpickle(path: str, options: dict[str, Any]) -> Any:
    return replace(import_string(path), **options)
