"""Write the ledger's lists as CSV, a page at a time."""

import csv
import datetime
import io
from collections.abc import Iterable, Iterator
from typing import Any

from django.db.models import Case, F, Max, Model, OuterRef, QuerySet, Subquery, Value, When
from django.utils import timezone

from django_distlock.inventory import _sql
from django_distlock.inventory._sheets.cells import escaped
from django_distlock.inventory.models import Inventory, InventoryOperation, Reservation

_PAGE = 2000


def _joined(model: type[Model], key: str, field: str) -> Subquery:
    """With a join, MariaDB would sort the whole log for each page."""
    return Subquery(model._default_manager.filter(pk=OuterRef(key)).values(field))


def _change(counter: str) -> Case:
    signs = {kind: effects[counter] for kind, effects in _sql.EFFECTS.items() if counter in effects}
    cases = (When(kind=kind, then=F("quantity") * sign) for kind, sign in signs.items())
    return Case(*cases, default=F("quantity") * 0)


_COUNTERS = ("available", "frozen", "used")
_COLUMNS: dict[type[Model], dict[str, Any]] = {
    Inventory: {
        **{name: name for name in ("sku", "store", "date")},
        "on_hand": F("available") + F("frozen"),
        **{name: name for name in _COUNTERS},
    },
    Reservation: {name: name for name in ("reference", "state", "created_at", "expires_at")},
    InventoryOperation: {
        "id": "id",
        "created_at": "created_at",
        "step": Case(When(kind="restock", quantity__lt=0, then=Value("write-off")), default="kind"),
        **{name: _joined(Inventory, "inventory", name) for name in ("sku", "store", "date")},
        **{name: _change(name) for name in _COUNTERS},
        "order": _joined(Reservation, "reservation", "reference"),
        **{name: name for name in ("reference", "counted", "counted_at", "reason", "user")},
    },
}


def as_csv(rows: QuerySet[Any], zone: datetime.tzinfo) -> Iterator[str]:
    """Oldest first, with times in this zone. Rows that are added meanwhile are left out."""
    columns = _COLUMNS[rows.model._meta.concrete_model]
    yield _written([columns], zone)
    # Pages, because MySQL's driver and a pooled PostgreSQL would fetch a whole result at once.
    end = rows.model._default_manager.using(rows.db).aggregate(last=Max("pk"))["last"] or 0
    rows = rows.prefetch_related(None).filter(pk__lte=end).order_by("pk")
    rest = values = rows.values_list("pk", *columns.values())
    while page := list(rest[:_PAGE]):
        yield _written((row[1:] for row in page), zone)
        rest = values.filter(pk__gt=page[-1][0])


def _written(rows: Iterable[Iterable[Any]], zone: datetime.tzinfo) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value, zone) for value in row] for row in rows)
    return text.getvalue()


def _cell(value: Any, zone: datetime.tzinfo) -> Any:
    if isinstance(value, datetime.datetime):
        local = value.astimezone(zone) if timezone.is_aware(value) else value
        return local.isoformat(" ", "seconds")
    return escaped(value) if value and isinstance(value, str) else value
