"""A database may hold "SAVE10" and "save10" to be one key. Their row must have one name."""

from collections.abc import Sequence
from typing import Any

from django.db import connections
from django.db.models import Model

from django_distlock._lock.names import RowKey, name_of, row_named
from django_distlock._lock.rows import database_of, keys_by_name
from django_distlock._support.fresh_reads import FreshReads


def as_stored(
    names: list[str], instances: Sequence[Model] = (), using: str | None = None
) -> tuple[list[str], list[str]]:
    """The names, sorted, with keys spelled as in their rows; and those whose row is absent."""
    loose: dict[tuple[Any, str], dict[str, RowKey]] = {}
    by_name: dict[str, Model] = {}
    for name in names:
        if (row := row_named(name)) and any(isinstance(key, str) for key in row.keys):
            by_name = by_name or {name_of(each): each for each in reversed(instances)}
            database = using or database_of(row, by_name.get(name))
            if _compares_loosely(row.model, connections[database]):
                loose.setdefault((row.model, database), {})[name] = row
    if not loose:
        return names, []
    stored, absent = {name: name for name in names}, []
    with FreshReads():
        for (model, database), rows in loose.items():
            table = model._base_manager.using(database).order_by()
            found = keys_by_name(table.filter(pk__in=[row.pk for row in rows.values()]))
            for name in rows.keys() - found:
                spellings = found and keys_by_name(table.filter(pk=rows[name].pk))
                if spellings:
                    stored[name] = min(spellings)
                else:
                    absent.append(name)
    return sorted(set(stored.values())), sorted(absent)


def _compares_loosely(model: Any, connection: Any) -> bool:
    if connection.vendor == "mysql":  # Even its binary collations ignore trailing spaces.
        return True
    columns = [field.db_parameters(connection) for field in model._meta.pk_fields]
    return any(each.get("collation") or each["type"] == "citext" for each in columns)
