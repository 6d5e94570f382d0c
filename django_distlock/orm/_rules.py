"""The two conditions of a safe write: the row's lock is held, and the row was read under it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

from django.db import DEFAULT_DB_ALIAS
from django.db.models import Model

from django_distlock._lock import fenced_since
from django_distlock._lock.names import name_of
from django_distlock._support.clock import next_moment
from django_distlock.exceptions import LockError, LockNotHeld, StaleInstance
from django_distlock.orm._log import log_once

OnViolation = Literal["raise", "log"]

POLICY = "_distlock_on_violation"  # The attribute of a model that holds its ``OnViolation``.

_is_suspended = ContextVar("distlock_suspended", default=False)


@contextmanager
def suspended() -> Iterator[None]:
    token = _is_suspended.set(True)
    try:
        yield
    finally:
        _is_suspended.reset(token)


def policy_of(model: type[Model] | None) -> OnViolation | None:
    return None if _is_suspended.get() else getattr(model, POLICY, None)


def report(model: type[Model], violation: LockError) -> None:
    if policy_of(model) == "raise":
        raise violation
    log_once(model, violation)


@dataclass(slots=True)
class Reading:
    """Which row an instance was last in step with, and when."""

    database: str | None
    key: Any
    moment: int

    def __reduce__(self) -> tuple[Any, ...]:
        """A moment means nothing to another process, so a cached instance counts as unread."""
        return tuple, ()

    def __deepcopy__(self, memo: object) -> "Reading":
        return self


def note_reading(instance: Any, using: str | None) -> None:
    instance._state.distlock_reading = Reading(using, instance.pk, next_moment())


def backdate(instance: Any, moment: int) -> None:
    """It has just been made, with its related rows, but from a query that began earlier."""
    todo, seen = [instance], set()
    while todo:
        if isinstance(each := todo.pop(), Model) and id(each) not in seen:
            seen.add(id(each))
            todo += each._state.fields_cache.values()
            if reading := getattr(each._state, "distlock_reading", None):
                reading.moment = min(reading.moment, moment)


def reading_of(instance: Model, using: str) -> Reading | None:
    """Its reading, if that was of the row which a save to this database would write."""
    reading = getattr(instance._state, "distlock_reading", None)
    return reading if reading and (reading.database, reading.key) == (using, instance.pk) else None


def check_lock(name: str, using: str) -> LockNotHeld | None:
    if fenced_since(name, using) is not None:
        return None
    return LockNotHeld(name, f"{name} may be written only under its lock. {_advice(using)}")


def check_save(instance: Model, using: str) -> LockError | None:
    name = name_of(instance)
    if (began := fenced_since(name, using)) is None:
        return check_lock(name, using)
    if (reading := reading_of(instance, using)) and reading.moment > began:
        return None
    return StaleInstance(
        name,
        f"This instance of {name} was not read from the database {using!r} since its lock was "
        f"taken, so saving it could undo another's change. {_advice(using)} "
        "refresh=True alone is not enough: it would renew the row, but repeat no check.",
    )


def _advice(using: str) -> str:
    database = "" if using == DEFAULT_DB_ALIAS else f", using={using!r}"
    return (
        "Move the row's first read, every check that uses it, and the write inside "
        f"`with distlock(instance, atomic=True{database}):`, in synchronous code. "
        "Name the row without reading it, as Model(pk=...), also in key=."
    )
