"""Checks an instance's ``save()`` and ``delete()``, by wrapping methods of its class.

Signals would not do. ``pre_save`` cannot tell an insert from an update without a query, and a
receiver of ``pre_delete`` makes every queryset load its rows before it deletes them.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from django.db import connections, router
from django.db.models import Model

from django_distlock._lock.names import name_of
from django_distlock._patches.django import wrap_model
from django_distlock.exceptions import LockError
from django_distlock.orm import _rules

Method = Callable[..., Any]


@dataclass
class _Save:
    instance: Model
    violation: LockError | None = None


# The save that is being checked. loaddata calls Model.save_base itself, and so never sets it.
_saving: ContextVar[_Save | None] = ContextVar("distlock_saving", default=None)


def guard_instances(model: type[Model]) -> None:
    wrap_model(model, "from_db", _from_db)
    wrap_model(model, "refresh_from_db", _refresh_from_db)
    wrap_model(model, "save_base", _save_base)
    wrap_model(model, "_do_update", _do_update)
    wrap_model(model, "_do_insert", _do_insert)
    wrap_model(model, "delete", _delete)


def _from_db(load: Method, model: type[Model], /, *args: Any, **kwargs: Any) -> Any:
    instance = load(*args, **kwargs)
    _rules.note_reading(instance, instance._state.db)
    return instance


def _refresh_from_db(refresh: Method, instance: Model, /, *args: Any, **kwargs: Any) -> Any:
    result = refresh(*args, **kwargs)
    if _argument(args, kwargs, 1, "fields") is None:  # Otherwise the other fields are as old.
        _rules.note_reading(instance, instance._state.db)
    return result


def _save_base(save: Method, instance: Model, /, *args: Any, **kwargs: Any) -> None:
    model = type(instance)
    using = _argument(args, kwargs, 3, "using") or router.db_for_write(model, instance=instance)
    policy = None if _argument(args, kwargs, 0, "raw") else _rules.policy_of(model)
    was_read = _rules.reading_of(instance, using)
    # A row that is known to exist is refused before any signal is sent or file is stored.
    is_update = was_read and not _argument(args, kwargs, 1, "force_insert")
    if policy == "raise" and is_update and (violation := _rules.check_save(instance, using)):
        raise violation

    this = _Save(instance)
    connection = connections[using]
    was_broken = connection.needs_rollback
    token = _saving.set(this if policy else None)
    try:
        save(*args, **kwargs)
    except LockError as error:
        if error is this.violation:  # Nothing was written, so the transaction can go on.
            connection.needs_rollback = was_broken
        raise
    finally:
        _saving.reset(token)


def _do_update(
    update: Method, instance: Model, /, rows: Any, using: str, key: Any, *args: Any
) -> Any:
    """Django tries this for each table in which the row may exist, and inserts if it does not."""
    this = _saving.get()
    is_due = this and this.instance is instance and not this.violation
    if not (this and is_due and (violation := _rules.check_save(instance, using))):
        return update(rows, using, key, *args)
    if _rules.policy_of(type(instance)) == "raise":
        # In place of the UPDATE. If the row appears after this, the INSERT fails.
        result = rows.filter(pk=key).exists()
    else:
        result = update(rows, using, key, *args)
    if result:
        this.violation = violation
        _rules.report(type(instance), violation)
    return result


def _do_insert(insert: Method, instance: Model, /, manager: Any, using: str, *args: Any) -> Any:
    returned = insert(manager, using, *args)
    _rules.note_reading(instance, using)  # It knows the row as well as if it had read it.
    return returned


def _delete(delete: Method, instance: Model, /, *args: Any, **kwargs: Any) -> Any:
    model = type(instance)
    if _rules.policy_of(model) and instance._is_pk_set():
        using = _argument(args, kwargs, 0, "using")
        if using not in list(connections):  # An override may begin with arguments of its own.
            using = router.db_for_write(model, instance=instance)
        if violation := _rules.check_lock(name_of(instance), using):
            _rules.report(model, violation)
    return delete(*args, **kwargs)


def _argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, name: str) -> Any:
    return args[position] if position < len(args) else kwargs.get(name)
