"""``concurrency`` and ``rate``: a counted lock or a rate, for each group and key."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from django_distlock._lock.options import checked_limit, require_flags
from django_distlock._support.rates import parse_rate
from django_distlock._tasks.paces import Pace
from django_distlock._tasks.policy import Details, Names, Policy, digest_of
from django_distlock._tasks.runs import TaskLock

Concurrency = int | Callable[..., int]

_LONGEST_GROUP = {"concurrency": 200, "rate": 180}  # So that it fits in a column.


class _Grouped:
    _is_scoped = True

    def __init__(self, policy: Policy, option: str, on: Names | None, group: str | None) -> None:
        self._policy = policy
        self._on = policy.argument_names(f"{option}_on", () if on is None else on)
        self._group = policy.task_name if group is None else _checked_group(option, group)

    def digest(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        """Of the values alone, since the tasks of a group may name their arguments differently."""
        return digest_of(self._policy.values(self._on, args, kwargs), scoped=self._is_scoped)


class TaskRate(_Grouped):
    def __init__(
        self, policy: Policy, rate: str, on: Names | None, group: str | None, *, scoped: bool
    ) -> None:
        super().__init__(policy, "rate", on, group)
        require_flags(rate_scoped=scoped)
        self.rate, self._is_scoped = parse_rate(rate), scoped

    def pace(self, digest: str) -> Pace:
        return Pace(f"task-rate:{self._group}:{digest}", self.rate)


class Limit(_Grouped):
    def __init__(
        self, policy: Policy, concurrency: Concurrency, on: Names | None, group: str | None
    ) -> None:
        super().__init__(policy, "concurrency", on, group)
        self._concurrency = concurrency
        if callable(concurrency):
            _require_same_arguments(concurrency, policy)
        else:
            checked_limit(concurrency, "concurrency must be a function or")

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


def is_set(policy: Policy, option: str, value: object, on: object, group: object) -> bool:
    if value is None and (on is not None or group is not None):
        needless = f"{option}_group" if on is None else f"{option}_on"
        raise ValueError(f"{needless} needs {option}, which {policy.task_name} does not set.")
    return value is not None


def _checked_group(option: str, group: object) -> str:
    if not isinstance(group, str):
        raise TypeError(f"{option}_group must be text, not {group!r}.")
    longest = _LONGEST_GROUP[option]
    if not (1 <= len(group) <= longest and group.isprintable()):
        raise ValueError(f"{option}_group must be 1 to {longest} printable characters.")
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
