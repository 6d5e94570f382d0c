"""Checks a queryset's writes, and notes when an ``iterator()`` read its rows."""

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import cache
from typing import Any

from django.db.models.lookups import Exact, In

from django_distlock._lock.names import name_of
from django_distlock._lock.rows import keys_by_name, parent_links, primary_of, stand_in
from django_distlock._patches.django import wrap_querysets
from django_distlock._support.clock import next_moment
from django_distlock.exceptions import LockError, LockNotHeld
from django_distlock.orm import _rules

Method = Callable[..., Any]


@cache
def guard_querysets() -> None:
    wrap_querysets(
        _related_objects,
        update=_by_filter,
        delete=_by_filter,
        bulk_update=_bulk_update,
        bulk_create=_bulk_create,
        _iterator=_iterator,
    )


def _by_filter(write: Method, rows: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _rules.policy_of(rows.model) and not hasattr(rows.query, "distlock_cascade"):
        _report_first(rows, _violations_by_filter(rows, write.__name__))
    return write(rows, *args, **kwargs)


def _bulk_update(write: Method, rows: Any, /, objs: Any, *args: Any, **kwargs: Any) -> Any:
    if not _rules.policy_of(rows.model):
        return write(rows, objs, *args, **kwargs)
    objs, using = tuple(objs), primary_of(rows)
    _report_first(rows, (_rules.check_save(each, using) for each in objs if each._is_pk_set()))
    with _rules.suspended():  # It calls update().
        return write(rows, objs, *args, **kwargs)


def _bulk_create(write: Method, rows: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _rules.policy_of(rows.model) and (kwargs.get("update_conflicts") or any(args[3:4])):
        label = rows.model._meta.label_lower
        message = (
            f"bulk_create(update_conflicts=True) cannot tell which rows of {label} it overwrites. "
            "Insert the new ones, and bulk_update() the rest under their locks."
        )
        _rules.report(rows.model, LockNotHeld(label, message))
    return write(rows, *args, **kwargs)


def _iterator(iterator: Method, /, *args: Any, **kwargs: Any) -> Any:
    began = next_moment()
    with closing(iterator(*args, **kwargs)) as rows:
        for row in rows:
            _rules.backdate(row, began)
            yield row


def _related_objects(related_objects: Method, /, *args: Any, **kwargs: Any) -> Any:
    """``SET_NULL`` calls update() on rows that the caller has no way to name."""
    rows = related_objects(*args, **kwargs)
    rows.query.distlock_cascade = True
    return rows


def _report_first(queryset: Any, violations: Iterable[LockError | None]) -> None:
    if violation := next(filter(None, violations), None):
        _rules.report(queryset.model, violation)


def _violations_by_filter(queryset: Any, method: str) -> Iterable[LockError | None]:
    if queryset.query.is_empty():
        return []
    using, label = primary_of(queryset), queryset.model._meta.label_lower
    violation: LockError | None = LockNotHeld(
        label,
        f"This {method}() does not say which rows of {label} it writes, so their locks cannot be "
        "checked. Filter by pk= or pk__in= with a list, inside "
        "`with distlock(instances, atomic=True):`.",
    )
    # The conditions all apply, so it is enough that one of them names only locked rows.
    for keys in _key_conditions(queryset.query):
        checks = (_rules.check_lock(name, using) for name in _names(queryset.model, keys, using))
        if not (violation := next(filter(None, checks), None)):
            break
    return [violation]


def _key_conditions(query: Any) -> Iterable[list[Any]]:
    """The values of each ``pk=`` and ``pk__in=`` that every row must meet."""
    if query.where.connector != "AND" or query.where.negated:
        return
    for lookup in query.where.children:
        is_key = isinstance(lookup, (Exact, In)) and _is_own_key(lookup.lhs, query)
        if is_key and not _is_expression(lookup.rhs):
            values = lookup.rhs if isinstance(lookup, In) else [lookup.rhs]
            if not any(map(_is_expression, values)):
                yield [value for value in values if value is not None]


def _is_expression(value: object) -> bool:
    return hasattr(value, "resolve_expression")


def _is_own_key(column: Any, query: Any) -> bool:
    fields = getattr(column, "targets", None) or [getattr(column, "target", None)]
    return list(fields) == list(query.model._meta.pk_fields) and column.alias == query.base_table


def _names(model: Any, keys: list[Any], using: str) -> Iterable[str]:
    if not all(link.primary_key for link in parent_links(model)):
        # A child with a key of its own goes by its parent's, which only the row knows.
        return keys_by_name(model._base_manager.using(using).filter(pk__in=keys))
    columns = [field.attname for field in model._meta.pk_fields]
    rows = keys if len(columns) > 1 else [[key] for key in keys]
    return [name_of(stand_in(model, dict(zip(columns, row, strict=True)))) for row in rows]
