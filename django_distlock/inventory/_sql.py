"""The statements that write, and all that differs between the databases.

They are written by hand because the ORM takes longer to compile one than the database to run it.
Integers are formatted into the text, which keeps 10,000 lines clear of any limit on parameters;
everything else is a parameter.
"""

import datetime
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model, QuerySet
from django.db.models.expressions import RawSQL
from django.utils import timezone

from django_distlock.inventory._input import MAX_LINES, NO_NOTE, Note
from django_distlock.inventory.models import HELD, Inventory, InventoryOperation, Reservation

Kind = InventoryOperation.Kind
M = TypeVar("M", bound=Model)
T = TypeVar("T")

EFFECTS: dict[Kind, dict[str, int]] = {
    Kind.RESTOCK: {"quantity": +1, "available": +1},
    Kind.FREEZE: {"available": -1, "frozen": +1},
    Kind.DEDUCT: {"frozen": -1, "used": +1},
    Kind.UNFREEZE: {"frozen": -1, "available": +1},
    Kind.EXPIRE: {"frozen": -1, "available": +1},
    Kind.REFUND: {"used": -1, "available": +1},
    Kind.AMEND: {"available": -1, "frozen": +1},
    Kind.EXTEND: {},
    Kind.SCRAP: {"quantity": -1, "available": -1},
    Kind.TRANSFER: {"quantity": +1, "available": +1},
    Kind.COUNT: {"quantity": +1, "available": +1},
}
"""What one unit of each kind of operation does to the counters."""

_STOCK = Inventory._meta.db_table
_LOG = InventoryOperation._meta.db_table
_ORDERS = Reservation._meta.db_table
_HOLDING_KINDS = ", ".join(f"'{kind}'" for kind in HELD)
_HELD_UNITS = "quantity * CASE kind {} END".format(
    " ".join(f"WHEN '{kind}' THEN {sign}" for kind, sign in HELD.items())
)


def batches(values: Iterable[T], size: int | None = None) -> Iterator[list[T]]:
    """As many at a time as one statement takes. Only a sheet has more."""
    rest = iter(values)
    while batch := list(islice(rest, size or MAX_LINES)):
        yield batch


def batches_to_post(db: BaseDatabaseWrapper, keys: Iterable[int]) -> Iterator[list[int]]:
    """SQLite takes quadratic time to compile a statement's amounts."""
    return batches(keys, min(1000, MAX_LINES) if db.vendor == "sqlite" else None)


def among(keys: Iterable[int]) -> RawSQL:
    """The right side of an `__in` lookup, for one key or any number more."""
    return RawSQL(_listed(sorted(keys)), ())


def among_values(db: BaseDatabaseWrapper, values: Collection[T]) -> RawSQL | Collection[T]:
    """The same for text or dates. Only SQLite has too few parameters for them."""
    if db.vendor == "sqlite" and len(values) > 1:
        return RawSQL("SELECT value FROM json_each(%s)", [json.dumps(list(values), default=str)])
    return values


def begin_writing(db: BaseDatabaseWrapper) -> None:
    """Queue for SQLite's write lock. After a read, it would fail at once rather than wait."""
    if db.vendor == "sqlite":
        _execute(db, f"UPDATE {_STOCK} SET used = used WHERE 0")


def keeps_locks_after_refusal(db: BaseDatabaseWrapper) -> bool:
    """InnoDB does not free row locks on a rollback to a savepoint."""
    return db.vendor == "mysql" and not db.get_autocommit()


def lock(
    db: BaseDatabaseWrapper, model: type[M], keys: Iterable[int], *, skip_locked: bool = False
) -> list[M]:
    """Lock these rows in key order, and read them."""
    return [row for batch in batches(sorted(keys)) for row in _lock(db, model, batch, skip_locked)]


def _lock(db: BaseDatabaseWrapper, model: type[M], keys: list[int], skip_locked: bool) -> list[M]:
    # MariaDB turns a list of 1,000 into a join, which may scan the table after all.
    lists = (f"id IN ({_listed(keys[start : start + 999])})" for start in range(0, len(keys), 999))
    query = f"SELECT * FROM {_by_key(db, model)} WHERE {' OR '.join(lists)} ORDER BY id"
    if db.features.has_select_for_update:
        query += " " + db.ops.for_update_sql(
            no_key=db.features.has_select_for_no_key_update,
            skip_locked=skip_locked and db.features.has_select_for_update_skip_locked,
        )
    return list(model._default_manager.raw(query, using=db.alias))


def set_state(db: BaseDatabaseWrapper, orders: Iterable[int], state: Reservation.State) -> None:
    update = f"UPDATE {_by_key(db, Reservation)} SET state = %s WHERE id IN ({_listed(orders)})"
    _execute(db, update, [state.value])


def reads_are_current(db: BaseDatabaseWrapper) -> bool:
    """At InnoDB's REPEATABLE READ, only a locking read sees all that is committed."""
    return db.vendor != "mysql" or getattr(db, "isolation_level", None) == "read committed"


def current(db: BaseDatabaseWrapper, model: type[M]) -> QuerySet[M]:
    """The rows as committed."""
    rows = model._default_manager.using(db.alias)
    return rows if reads_are_current(db) else rows.select_for_update()


def sample_overdue(
    db: BaseDatabaseWrapper, keys: Iterable[int], limit: int, own: Reservation | None
) -> tuple[list[tuple[Inventory, int]], int]:
    """Each item with its overdue units, from at most `limit` entries, and the entries read.

    It is one statement, or a hold that is freed meanwhile would count on neither side.
    """
    listed = _listed(sorted(keys))
    # Holds are among the newest entries, and PostgreSQL would scan the log from its oldest.
    ordering = (
        " ORDER BY inventory_id DESC, entry.reference DESC" if db.vendor == "postgresql" else ""
    )
    entries = (
        f"SELECT inventory_id, {_HELD_UNITS} AS units FROM {_LOG} AS entry"
        f" JOIN {_ORDERS} ON {_ORDERS}.id = reservation_id"
        f" WHERE inventory_id IN ({listed}) AND kind IN ({_HOLDING_KINDS})"
        f" AND state = 'frozen' AND expires_at <= %s AND reservation_id <> {own.pk if own else 0:d}"
        f"{ordering} LIMIT {limit:d}"
    )
    query = (
        f"SELECT {_STOCK}.*, overdue_units, overdue_entries FROM {_STOCK} LEFT JOIN ("
        "SELECT inventory_id, SUM(units) AS overdue_units, COUNT(*) AS overdue_entries"
        f" FROM ({entries}) AS entries GROUP BY inventory_id"
        f") AS sums ON inventory_id = id WHERE id IN ({listed})"
    )
    stock: list[Any] = list(Inventory.objects.raw(query, [_now(db)], using=db.alias))
    sample = [(item, int(item.overdue_units or 0)) for item in stock]
    return sample, sum(item.overdue_entries or 0 for item in stock)


def create_items(
    db: BaseDatabaseWrapper, names: Iterable[tuple[str, str, datetime.date | None]]
) -> None:
    """Insert empty items, but for those that exist. Give them in order, lest rivals deadlock."""
    for batch in batches(names):
        if db.vendor == "sqlite":
            columns = ", ".join(f"json_extract(value, '$[{index}]')" for index in range(3))
            _execute(
                db,
                f"INSERT OR IGNORE INTO {_STOCK}"
                " (sku, store, date, quantity, available, frozen, used)"
                f" SELECT {columns}, 0, 0, 0, 0 FROM json_each(%s)",
                [json.dumps(batch, default=str)],
            )
        else:
            # On InnoDB a duplicate is locked in the index of SKUs, through which no step locks it.
            items = [Inventory(sku=sku, store=store, date=date) for sku, store, date in batch]
            Inventory.objects.using(db.alias).bulk_create(items, ignore_conflicts=True)


def forget(db: BaseDatabaseWrapper, item: Inventory) -> None:
    """Delete an item's entries, which the log's own queryset refuses to do."""
    _execute(db, f"DELETE FROM {_LOG} WHERE inventory_id = {item.pk:d}")


def insert_if_absent(db: BaseDatabaseWrapper, model: type[Model], **values: Any) -> int | None:
    """The new row's key, or None if a unique constraint says that it exists."""
    fields: list[Any] = [model._meta.get_field(name) for name in values]
    parameters = [field.get_db_prep_save(values[field.name], db) for field in fields]
    columns = ", ".join(db.ops.quote_name(name) for name in values)
    placeholders = ", ".join(["%s"] * len(values))
    insert = f"INSERT INTO {model._meta.db_table} ({columns}) VALUES ({placeholders})"
    with db.cursor() as cursor:
        if db.vendor == "mysql":
            # INSERT IGNORE takes a shared lock on the duplicate, and two upgrades deadlock.
            cursor.execute(f"{insert} ON DUPLICATE KEY UPDATE id = id", parameters)
            return cursor.lastrowid or None
        if db.vendor == "sqlite":
            cursor.execute(f"{insert} ON CONFLICT DO NOTHING", parameters)
            return cursor.lastrowid if cursor.rowcount else None
        cursor.execute(f"{insert} ON CONFLICT DO NOTHING RETURNING id", parameters)
        return cursor.fetchone()[0] if cursor.rowcount else None


def post(
    db: BaseDatabaseWrapper,
    kind: Kind,
    lines: Mapping[int, int],
    order: Reservation | None = None,
    note: Note = NO_NOTE,
    counted: Mapping[int, int] | None = None,
    counted_at: datetime.datetime | None = None,
) -> bool:
    """Log the lines and move their stock. If this is false, the caller must roll back."""
    numbers = {"quantity": lines, "counted": counted} if counted else {"quantity": lines}
    source, columns, where = _line_source(db, lines, numbers)
    columns["inventory_id"] = "id"
    if order:
        columns["reservation_id"] = f"{order.pk:d}"
    shared = {"counted_at": db.ops.adapt_datetimefield_value(counted_at)} if counted_at else {}
    origin = source or f"{_STOCK} WHERE {where}"
    return _log_and_move(db, kind, lines, note, columns, origin, **shared)


def post_held_lines(
    db: BaseDatabaseWrapper,
    kind: Kind,
    totals: Mapping[int, int],
    orders: Iterable[int],
    note: Note,
) -> bool:
    """Like `post`, for all that these orders hold, which adds up to `totals`."""
    held = f"SUM({_HELD_UNITS})"
    columns = {"inventory_id": "inventory_id", "quantity": held, "reservation_id": "reservation_id"}
    origin = (
        f"{_LOG} WHERE reservation_id IN ({_listed(orders)}) AND kind IN ({_HOLDING_KINDS})"
        f" GROUP BY reservation_id, inventory_id HAVING {held} > 0"
    )
    return bool(totals) and _log_and_move(db, kind, totals, note, columns, origin)


def _log_and_move(
    db: BaseDatabaseWrapper,
    kind: Kind,
    lines: Mapping[int, int],
    note: Note,
    columns: Mapping[str, str],
    origin: str,
    **shared: Any,
) -> bool:
    """`columns` has the expression over `origin` of each column that differs between entries."""
    shared |= {"kind": kind.value, "created_at": _now(db), **vars(note)}
    names = ", ".join(db.ops.quote_name(name) for name in (*columns, *shared))
    values = ", ".join([*columns.values(), *["%s"] * len(shared)])
    append = f"INSERT INTO {_LOG} ({names}) SELECT {values} FROM {origin}"
    parameters = list(shared.values())
    if db.vendor == "postgresql":
        # Stock is what buyers queue for, so it is locked last.
        _execute(db, append, parameters)
        return _move(db, kind, lines)
    # InnoDB checks a foreign key at once, under a shared lock, and two upgrades deadlock.
    if moved := _move(db, kind, lines):
        _execute(db, append, parameters)
    return moved


def _move(db: BaseDatabaseWrapper, kind: Kind, lines: Mapping[int, int]) -> bool:
    """Update every line that leaves no counter negative, and tell whether that was all of them."""
    if not EFFECTS[kind]:
        return db.vendor != "mysql" or len(lock(db, Inventory, lines)) == len(lines)
    source, columns, where = _line_source(db, lines, {"amount": lines})
    results = {
        counter: f"{counter} {'+' if sign > 0 else '-'} ({columns['amount']})"
        for counter, sign in EFFECTS[kind].items()
    }
    changes = ", ".join(f"{counter} = {result}" for counter, result in results.items())
    extremes = min(lines.values()), max(lines.values())
    guarded = [
        counter for counter, sign in EFFECTS[kind].items() if any(sign * n < 0 for n in extremes)
    ]
    conditions = " AND ".join([where, *(f"{results[counter]} >= 0" for counter in guarded)])
    if source:
        # PostgreSQL updates in no particular order, which would deadlock.
        keys = _listed(lines)
        _execute(db, f"SELECT FROM {_STOCK} WHERE id IN ({keys}) ORDER BY id FOR NO KEY UPDATE")
        update = f"UPDATE {_STOCK} SET {changes} FROM {source} WHERE {conditions}"
    else:
        ordering = " ORDER BY id" if db.vendor == "mysql" else ""
        update = f"UPDATE {_by_key(db, Inventory)} SET {changes} WHERE {conditions}{ordering}"
    return _execute(db, update) == len(lines)


def _line_source(
    db: BaseDatabaseWrapper, lines: Collection[int], numbers: Mapping[str, Mapping[int, int]]
) -> tuple[str, dict[str, str], str]:
    """A table to join (or none), each of a stock row's numbers, and the condition for the rows."""
    keys = sorted(lines)
    if db.vendor == "postgresql" and len(keys) > 1:  # It takes seconds over a long CASE.
        columns = [keys, *([by_key[key] for key in keys] for by_key in numbers.values())]
        arrays = ", ".join(f"'{{{_listed(column)}}}'::bigint[]" for column in columns)
        source = f"unnest({arrays}) AS line (id, {', '.join(numbers)})"
        return source, {name: f"line.{name}" for name in numbers}, f"{_STOCK}.id = line.id"
    cases = {name: _amount_by_key([(k, each[k]) for k in keys]) for name, each in numbers.items()}
    return "", cases, f"id IN ({_listed(keys)})"


def _amount_by_key(lines: Sequence[tuple[int, int]]) -> str:
    """A binary search, as one flat CASE would take quadratic time."""
    if len({amount for _, amount in lines}) == 1:
        return f"{lines[0][1]:d}"
    middle = len(lines) // 2
    below, above = _amount_by_key(lines[:middle]), _amount_by_key(lines[middle:])
    return f"CASE WHEN id < {lines[middle][0]:d} THEN {below} ELSE {above} END"


def _by_key(db: BaseDatabaseWrapper, model: type[Model]) -> str:
    """The table. InnoDB locks each row it passes, so a scan would lock others' and deadlock."""
    return model._meta.db_table + (" FORCE INDEX (PRIMARY)" if db.vendor == "mysql" else "")


def _listed(numbers: Iterable[int]) -> str:
    return ",".join(f"{number:d}" for number in numbers)


def _now(db: BaseDatabaseWrapper) -> Any:
    return db.ops.adapt_datetimefield_value(timezone.now())


def _execute(db: BaseDatabaseWrapper, sql: str, parameters: Sequence[Any] | None = None) -> int:
    with db.cursor() as cursor:
        cursor.execute(sql, parameters)
        return int(cursor.rowcount)
