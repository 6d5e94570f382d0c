"""Have the ORM refuse a write that could lose an update."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar, get_args, overload

from django.db.models import Model

from django_distlock.exceptions import LockNotHeld, StaleInstance
from django_distlock.orm._instances import guard_instances
from django_distlock.orm._querysets import guard_querysets
from django_distlock.orm._rules import POLICY, OnViolation, suspended

__all__ = ["LockNotHeld", "StaleInstance", "require_lock"]

M = TypeVar("M", bound=type[Model])


class _RequireLock:
    """Let a model's existing rows be written only inside ``distlock(instance, atomic=True)``.

        @require_lock
        class Account(models.Model): ...

    A write outside such a block raises ``LockNotHeld``. Saving an instance that was read before
    the block began raises ``StaleInstance``. Inserts, migrations and ``loaddata`` are free.

    Args:
        model: The model. Its proxies and children are covered too.
        on_violation: "log" lets the write through, and logs a warning once for each call site.
    """

    @overload
    def __call__(self, model: M, /, *, on_violation: OnViolation = "raise") -> M: ...

    @overload
    def __call__(self, /, *, on_violation: OnViolation = "raise") -> Callable[[M], M]: ...

    def __call__(self, model: Any = None, /, *, on_violation: OnViolation = "raise") -> Any:
        if on_violation not in get_args(OnViolation):
            raise ValueError(f'on_violation must be "raise" or "log", not {on_violation!r}.')
        if model is None:
            return partial(self, on_violation=on_violation)
        if not (isinstance(model, type) and issubclass(model, Model)) or model is Model:
            raise TypeError(f"require_lock takes a model class, not {model!r}.")
        if not hasattr(model, POLICY):
            guard_instances(model)
            guard_querysets()
        setattr(model, POLICY, on_violation)
        return model

    def suspended(self) -> AbstractContextManager[None]:
        """Lift the requirement in a ``with`` block, for this thread or task alone."""
        return suspended()


require_lock = _RequireLock()
