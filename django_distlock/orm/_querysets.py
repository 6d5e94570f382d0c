"""Checks a queryset's writes, and notes when an ``iterator()`` read its rows.

They are wrapped on ``QuerySet`` itself, because a model's managers, its related managers and
their overrides may each make querysets of another class. Other models' calls pass straight on.
"""

import inspect
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import cache, wraps
from typing import Any

from django.db.models import QuerySet
from django.db.models.deletion import Collector
from django.db.models.lookups import Exact, In

from django_distlock._lock.names import name_of
from django_distlock._lock.rows import keys_by_name, parent_links, primary_of, stand_in
from django_distlock._support.clock import next_moment
from django_distlock.exceptions import LockError, LockNotHeld
from django_distlock.orm import _rules

Method = Callable[..., Any]


@cache
def guard_querysets() -> None:
    querysets: Any = QuerySet
    collectors: Any = Collector
    querysets.update = _checking_filter(querysets.update)
    querysets.delete = _checking_filter(querysets.delete)
    querysets.bulk_update = _checking_instances(querysets.bulk_update)
    querysets.bulk_create = _checking_upserts(querysets.bulk_create)
    querysets._iterator = _backdating(querysets._iterator)
    collectors.related_objects = _marking_cascades(collectors.related_objects)


def _checking_filter(write: Method) -> Method:
    @wraps(write)
    def checked(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _rules.policy_of(self.model) and not hasattr(self.query, "distlock_cascade"):
            _report_first(self, _violations_by_filter(self, write.__name__))
        return write(self, *args, **kwargs)

    return checked


def _checking_instances(bulk_update: Method) -> Method:
    @wraps(bulk_update)
    def checked(self: Any, /, objs: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
        if not _rules.policy_of(self.model):
            return bulk_update(self, objs, *args, **kwargs)
        objs, using = tuple(objs), primary_of(self)
        _report_first(self, (_rules.check_save(each, using) for each in objs if each._is_pk_set()))
        with _rules.suspended():  # It calls update().
            return bulk_update(self, objs, *args, **kwargs)

    return checked


def _checking_upserts(bulk_create: Method) -> Method:
    signature = inspect.signature(bulk_create)

    @wraps(bulk_create)
    def checked(self: Any, /, objs: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
        if _rules.policy_of(self.model):
            given = signature.bind(self, objs, *args, **kwargs).arguments
            if kwargs.get("update_conflicts") or given.get("update_conflicts"):
                label = self.model._meta.label_lower
                message = (
                    f"bulk_create(update_conflicts=True) cannot tell which rows of {label} it "
                    "overwrites. Insert the new ones, and bulk_update() the rest under locks."
                )
                _rules.report(self.model, LockNotHeld(label, message))
        return bulk_create(self, objs, *args, **kwargs)

    return checked


def _backdating(iterator: Method) -> Method:
    @wraps(iterator)
    def backdated(*args: Any, **kwargs: Any) -> Any:
        began = next_moment()
        with closing(iterator(*args, **kwargs)) as rows:
            for row in rows:
                _rules.backdate(row, began)
                yield row

    return backdated


def _marking_cascades(related_objects: Method) -> Method:
    """``SET_NULL`` calls update() on rows that the caller has no way to name."""

    @wraps(related_objects)
    def marked(*args: Any, **kwargs: Any) -> Any:
        rows = related_objects(*args, **kwargs)
        rows.query.distlock_cascade = True
        return rows

    return marked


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
