"""The lock names of rows that have not been loaded, and the database that decides about them."""

from collections.abc import Mapping
from typing import Any

from django.db import DEFAULT_DB_ALIAS, router
from django.db.models import Model, QuerySet

from django_distlock._lock.names import RowKey, name_of


def parent_links(model: Any) -> list[Any]:
    fields = model._meta.concrete_fields
    return [field for field in fields if field.remote_field and field.remote_field.parent_link]


def stand_in(model: type[Model], keys: Mapping[str, Any]) -> Model:
    """An instance that has only these keys. Making it runs no defaults and no signals."""
    instance = model.__new__(model)
    vars(instance).update(keys)
    return instance


def names_and_keys(queryset: QuerySet[Any], most: int | None = None) -> list[tuple[str, Any]]:
    """Read the rows' lock names and primary keys, in order. A join may repeat a row."""
    model = queryset.model
    columns = {field.attname for field in (*model._meta.pk_fields, *parent_links(model))}
    rows = queryset.prefetch_related(None).values(*sorted(columns))[:most]
    return [(name_of(row), row.pk) for row in (stand_in(model, keys) for keys in rows)]


def keys_by_name(queryset: QuerySet[Any]) -> dict[str, Any]:
    return dict(names_and_keys(queryset))


def primary_of(queryset: Any) -> str:
    """Where its rows are written. A read replica may not have the last holder's commit yet."""
    return str(queryset._db or router.db_for_write(queryset.model, **queryset._hints))


def database_of(row: RowKey, instance: Model | None) -> str:
    """Where the named row is written. Its instance, if there is one, may know better."""
    if instance is None:
        return str(router.db_for_write(row.model))
    return home_of(instance) or DEFAULT_DB_ALIAS


def home_of(instance: Model) -> str | None:
    """None for one that only names a row, such as ``Order(pk=7)``, in a project with no router."""
    if not router.routers:
        return instance._state.db
    return str(router.db_for_write(instance._meta.model, instance=instance))
