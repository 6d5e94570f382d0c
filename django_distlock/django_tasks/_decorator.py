import inspect
import json
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any, Literal, ParamSpec, TypeVar, overload

from django.tasks import Task, task
from django.utils.json import normalize_json

from django_distlock._support.durations import Duration
from django_distlock._tasks.policy import Names, Policy
from django_distlock.django_tasks._enqueueing import unique_class
from django_distlock.django_tasks._running import locking

P = ParamSpec("P")
R = TypeVar("R")


@overload
def unique_task(function: Callable[P, R], /) -> "Task[P, R]": ...


@overload
def unique_task(
    *,
    unique_on: Names | None = ...,
    unique_until: Literal["finished", "started"] = ...,
    unique_lease: Duration | None = ...,
    unique_queue_ttl: Duration = ...,
    unique_cooldown: Duration | None = ...,
    on_duplicate: Literal["existing", "raise", "queue"] = ...,
    **task_options: Any,
) -> Callable[[Callable[..., R]], "Task[..., R]"]: ...


def unique_task(
    function: Callable[..., Any] | None = None,
    /,
    *,
    unique_on: Names | None = None,
    unique_until: Literal["finished", "started"] = "finished",
    unique_lease: Duration | None = None,
    unique_queue_ttl: Duration = 3600,
    unique_cooldown: Duration | None = None,
    on_duplicate: Literal["existing", "raise", "queue"] = "existing",
    **task_options: Any,
) -> Any:
    """Django's ``@task``, for a task whose twins never run at the same time.

    Args:
        function: The task's body, when the decorator is used without brackets.
        unique_on: The arguments that make calls twins. By default, all of them.
        unique_until: With "started", one follow-up may queue during a run.
        unique_lease: The run's lease, renewed while it runs. By default, the TTL setting.
        unique_queue_ttl: For how long after its ``run_after`` a queued call stands for its twins.
        unique_cooldown: For how long after a successful run no twin starts.
        on_duplicate: Return the "existing" call's result, "raise" ``DuplicateTask``, or "queue"
            every call.
        task_options: The options of ``@task``, such as ``queue_name`` and ``takes_context``.
    """
    if not (function is None or callable(function) or isinstance(function, Task)):
        raise TypeError(f"unique_task takes its options by name, such as unique_on={function!r}.")
    for option in task_options:
        if option in ("concurrency", "concurrency_on", "concurrency_group"):
            raise TypeError(f"{option} is for Celery only. Use distlock(limit=...) in the task.")
        if option in ("rate", "rate_on", "rate_group", "rate_scoped", "debounce", "debounce_max"):
            raise TypeError(f"{option} is for Celery only, as django.tasks cannot put a call back.")
    policy_for = partial(
        Policy,
        unique_on=unique_on,
        unique_until=unique_until,
        unique_lease=unique_lease,
        unique_queue_ttl=unique_queue_ttl,
        unique_cooldown=unique_cooldown,
        on_duplicate=on_duplicate,
    )

    def decorate(function: Callable[..., Any]) -> Any:
        if isinstance(function, Task):
            raise TypeError("@unique_task goes in place of @task, not on top of it.")
        plain = task(**task_options)(function)
        parameters = list(inspect.signature(function).parameters.values())
        signature = inspect.Signature(parameters[1:] if plain.takes_context else parameters)
        policy = policy_for(plain.module_path, signature, _carry)
        values = {field.name: getattr(plain, field.name) for field in fields(plain) if field.init}
        values["func"] = locking(function, policy, plain.takes_context)
        return unique_class(plain.__class__)(**values)

    return decorate(function) if function else decorate


def _carry(value: Any) -> Any:
    return json.loads(json.dumps(normalize_json(value)))
