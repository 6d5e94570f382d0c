"""Find items by what people call them, and create those that are missing."""

import datetime
from collections.abc import Collection, Iterator
from typing import NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import QuerySet

from django_distlock.inventory import _sql
from django_distlock.inventory._input import UNDATED
from django_distlock.inventory.exceptions import UnknownInventory
from django_distlock.inventory.models import Inventory


class Name(NamedTuple):
    sku: str
    store: str
    date: datetime.date | None

    @classmethod
    def of(cls, item: Inventory) -> "Name":
        return cls(item.sku, item.store, item.date)

    def __str__(self) -> str:
        return str(Inventory(**self._asdict()))


def on_hand(item: Inventory) -> int:
    """The units on the shelf."""
    return item.available + item.frozen


def find(db: BaseDatabaseWrapper, names: Collection[Name]) -> dict[Name, Inventory]:
    def among(rows: QuerySet[Inventory]) -> dict[Name, Inventory]:
        found = {Name.of(item): item for batch in _around(db, rows, names) for item in batch}
        return {name: found[name] for name in names if name in found}

    items = among(Inventory.objects.using(db.alias))
    if len(items) < len(names) and not _sql.reads_are_current(db):
        return among(_sql.current(db, Inventory))
    return items


def get(db: BaseDatabaseWrapper, name: Name, refusal: str) -> Inventory:
    if item := find(db, [name]).get(name):
        return item
    raise UnknownInventory(refusal % {"item": name})


def get_or_create(db: BaseDatabaseWrapper, names: Collection[Name]) -> dict[Name, int]:
    """The items' keys."""

    def among(rows: QuerySet[Inventory], names: Collection[Name]) -> dict[Name, int]:
        batches = (batch.values_list("pk", *Name._fields) for batch in _around(db, rows, names))
        return {Name(*name): key for batch in batches for key, *name in batch}

    keys = among(Inventory.objects.using(db.alias), names)
    if missing := sorted((name for name in names if name not in keys), key=_in_order):
        _sql.create_items(db, missing)
        keys |= among(_sql.current(db, Inventory), missing)
    return {name: keys[name] for name in names}


def _in_order(name: Name) -> tuple[str, str, datetime.date]:
    return name.sku, name.store, name.date or UNDATED


def _around(
    db: BaseDatabaseWrapper, rows: QuerySet[Inventory], names: Collection[Name]
) -> Iterator[QuerySet[Inventory]]:
    """These items in batches, with any others that combine their SKUs, stores and dates."""
    for batch in _sql.batches(sorted(map(_in_order, names))):
        columns = zip(*batch, strict=True)
        skus, stores, dates = (_sql.among_values(db, set(column)) for column in columns)
        yield rows.filter(sku__in=skus, store__in=stores, date_key__in=dates)
