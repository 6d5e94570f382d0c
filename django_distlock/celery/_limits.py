"""``concurrency``: a counted lock for each group and key, of which a run holds one place."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from django_distlock._lock.options import checked_limit
from django_distlock._tasks.policy import Details, Names, Policy, digest_of
from django_distlock._tasks.runs import TaskLock

Concurrency = int | Callable[..., int]

_LONGEST_GROUP = 200


class Limit:
    def __init__(
        self, policy: Policy, concurrency: Concurrency, on: Names | None, group: str | None
    ) -> None:
        self._policy = policy
        self._concurrency = concurrency
        self._on = policy.argument_names("concurrency_on", () if on is None else on)
        self._group = policy.task_name if group is None else _checked_group(group)
        if callable(concurrency):
            _require_same_arguments(concurrency, policy)
        else:
            checked_limit(concurrency, "concurrency must be a function or")

    def digest(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        """Of the values alone, since the tasks of a group may name their arguments differently."""
        return digest_of(self._policy.values(self._on, args, kwargs))

    def name(self, digest: str) -> str:
        return f"task-limit:{self._group}:{digest}"

    def lock(self, digest: str, args: Any, kwargs: dict[str, Any], details: Details) -> TaskLock:
        number = self._concurrency
        if callable(number):
            bound = self._policy.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            demand = f"The concurrency function of {self._policy.task_name} must return"
            number = checked_limit(number(*bound.args, **bound.kwargs), demand)
        return TaskLock(self._policy, self.name(digest), details, kind="counted", limit=number)


def limit_from(
    policy: Policy, concurrency: Concurrency | None, on: Names | None, group: str | None
) -> Limit | None:
    if concurrency is not None:
        return Limit(policy, concurrency, on, group)
    if on is not None or group is not None:
        option = "concurrency_group" if on is None else "concurrency_on"
        raise ValueError(f"{option} needs concurrency, which {policy.task_name} does not set.")
    return None


def _checked_group(group: object) -> str:
    if not isinstance(group, str):
        raise TypeError(f"concurrency_group must be text, not {group!r}.")
    if not (1 <= len(group) <= _LONGEST_GROUP and group.isprintable()):
        raise ValueError(f"concurrency_group must be 1 to {_LONGEST_GROUP} printable characters.")
    return group[:]


def _require_same_arguments(function: Callable[..., int], policy: Policy) -> None:
    parameters = policy.signature.parameters.values()
    args = [None for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    kwargs = {each.name: None for each in parameters if each.kind is each.KEYWORD_ONLY}
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(
            f"The concurrency function must take the arguments of {policy}: {error}."
        ) from None
