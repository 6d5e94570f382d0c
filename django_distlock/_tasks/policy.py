"""A unique task's options, validated once. Digests and names are a stored format."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

from django_distlock._conf import get_config
from django_distlock._lock.name_templates import accepts, bind
from django_distlock._lock.options import distlock_options
from django_distlock._lock.scopes import current_tenant
from django_distlock._support.durations import Duration, seconds

Names = str | Sequence[str]
Details = dict[str, str]  # What the admin shows of a call: its task_id, and the call as text.

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


class Policy:
    """``carry`` gives a value as the task queue would hand it to a worker."""

    def __init__(
        self,
        task_name: str,
        signature: inspect.Signature,
        carry: Callable[[Any], Any],
        *,
        unique_on: Names | None,
        unique_until: str,
        unique_lease: Duration | None,
        unique_queue_ttl: Duration,
        unique_cooldown: Duration | None,
        on_duplicate: str,
    ) -> None:
        self.task_name = task_name
        self.signature = signature
        self._carry = carry
        self._unique_on = None if unique_on is None else self.argument_names("unique_on", unique_on)
        _require_choice("unique_until", unique_until, ("finished", "started"))
        _require_choice("on_duplicate", on_duplicate, ("existing", "raise", "queue"))
        self.takes_claims = on_duplicate != "queue"
        self.raises = on_duplicate == "raise"
        self.run_stands_for_twins = self.takes_claims and unique_until == "finished"
        self.queue_ttl = seconds("unique_queue_ttl", unique_queue_ttl)
        self.cooldown = 0.0
        if unique_cooldown is not None:
            self.cooldown = seconds("unique_cooldown", unique_cooldown, minimum=0)
        ttl = None if unique_lease is None else seconds("unique_lease", unique_lease)
        options = distlock_options(ttl=ttl, wait=0, until_commit=False)
        self.lock_options = replace(options, kind="task", label=task_name)

    @property
    def lease(self) -> float:
        return self.lock_options.ttl or get_config().ttl

    def argument_names(self, option: str, names: Names) -> tuple[str, ...]:
        try:
            listed = (names,) if isinstance(names, str) else tuple(names)
        except TypeError:
            raise TypeError(f"{option} must be a list of argument names, not {names!r}.") from None
        for name in listed:
            if not (isinstance(name, str) and accepts(self.signature, name)):
                raise ValueError(f"{option} names {name!r}, but {self} has no such argument.")
        return listed

    def key(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """A JSON value that is equal for twins."""
        if self._unique_on is None:
            bound = self.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            chosen = bound.arguments
        else:
            arguments = bind(self.signature, args, kwargs)
            chosen = {name: arguments[name] for name in self._unique_on if name in arguments}
        return {name: self.carried(each, f"The argument {name!r}") for name, each in chosen.items()}

    def values(self, names: Sequence[str], args: Any, kwargs: dict[str, Any]) -> list[Any]:
        """Of the arguments with those names, as JSON."""
        arguments = bind(self.signature, args, kwargs)
        return [self.carried(arguments.get(name), f"The argument {name!r}") for name in names]

    def carried(self, value: Any, what: str) -> Any:
        if value is None or type(value) in (str, int, bool):
            return value
        try:
            return self._carry(value)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"{what} of {self.task_name} has no stable form, so calls cannot be compared: "
                f"{error}. Pass a JSON value, such as a primary key, or leave it out of "
                "unique_on and concurrency_on."
            ) from None

    def __str__(self) -> str:
        return f"{self.task_name}({', '.join(self.signature.parameters)})"


def digest_of(key: Any, *, scoped: bool = True) -> str:
    """It includes the tenant, so that one tenant's call never stands for another's."""
    canonical = _canonical(key)
    if scoped and (tenant := current_tenant()):
        canonical += json.dumps(tenant)
    return sha256(canonical.encode()).hexdigest()[:32]


def run_name(task_name: str, digest: str) -> str:
    return f"task:{task_name}:{digest}"


def _require_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
