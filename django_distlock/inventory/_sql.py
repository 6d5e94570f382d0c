"""The statements that write, and all that differs between the databases.

They are written by hand because the ORM takes longer to compile one than the database to run it.
Integers are formatted into the text, which keeps 10,000 lines clear of any limit on parameters;
everything else is a parameter.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model, QuerySet
from django.db.models.expressions import RawSQL
from django.utils import timezone

from .models import Inventory, InventoryOperation, Reservation

Kind = InventoryOperation.Kind
M = TypeVar("M", bound=Model)

EFFECTS = {
    Kind.RESTOCK: {"quantity": +1, "available": +1},
    Kind.FREEZE: {"available": -1, "frozen": +1},
    Kind.DEDUCT: {"frozen": -1, "used": +1},
    Kind.UNFREEZE: {"frozen": -1, "available": +1},
    Kind.EXPIRE: {"frozen": -1, "available": +1},
    Kind.REFUND: {"used": -1, "available": +1},
}
"""What one unit of each kind of operation does to the counters."""

_STOCK = Inventory._meta.db_table
_LOG = InventoryOperation._meta.db_table
_APPEND = (
    f"INSERT INTO {_LOG} (inventory_id, quantity, reservation_id, kind, reference, created_at)"
)


def among(keys: Iterable[int]) -> RawSQL:
    """The right side of an `__in` lookup, for one key or any number more."""
    return RawSQL(_listed(sorted(keys)), ())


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
    keys = sorted(keys)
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


def current_log(db: BaseDatabaseWrapper) -> QuerySet[InventoryOperation]:
    """The log as committed. At InnoDB's REPEATABLE READ only a locking read sees that."""
    log = InventoryOperation.objects.using(db.alias)
    if db.vendor == "mysql" and getattr(db, "isolation_level", None) != "read committed":
        return log.select_for_update()
    return log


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
    reference: str = "",
) -> bool:
    """Log the lines and move their stock. If this is false, the caller must roll back."""
    source, amount, where = _line_source(db, lines)
    rows = f"line.id, {amount}" if source else f"id, {amount}"
    origin = source or f"{_STOCK} WHERE {where}"
    append = f"{_APPEND} SELECT {rows}, %s, %s, %s, %s FROM {origin}"
    parameters = [order and order.pk, kind.value, reference, _now(db)]
    return _log_and_move(db, kind, lines, append, parameters)


def post_frozen_lines(
    db: BaseDatabaseWrapper, kind: Kind, totals: Mapping[int, int], orders: Iterable[int]
) -> bool:
    """Like `post`, for all that these orders froze, which adds up to `totals`."""
    append = (
        f"{_APPEND} SELECT inventory_id, quantity, reservation_id, %s, '', %s FROM {_LOG}"
        f" WHERE reservation_id IN ({_listed(orders)}) AND kind = %s"
    )
    return _log_and_move(db, kind, totals, append, [kind.value, _now(db), Kind.FREEZE.value])


def _log_and_move(
    db: BaseDatabaseWrapper,
    kind: Kind,
    lines: Mapping[int, int],
    append: str,
    parameters: Sequence[Any],
) -> bool:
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
    source, amount, where = _line_source(db, lines)
    results = {
        counter: f"{counter} {'+' if sign > 0 else '-'} ({amount})"
        for counter, sign in EFFECTS[kind].items()
    }
    changes = ", ".join(f"{counter} = {result}" for counter, result in results.items())
    guarded = [name for name, sign in EFFECTS[kind].items() if sign < 0] or ["available"]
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


def _line_source(db: BaseDatabaseWrapper, lines: Mapping[int, int]) -> tuple[str, str, str]:
    """A table to join (or none), a stock row's amount, and the condition that picks the rows."""
    if db.vendor == "postgresql" and len(lines) > 1:
        arrays = f"'{{{_listed(lines)}}}'::bigint[], '{{{_listed(lines.values())}}}'::bigint[]"
        return f"unnest({arrays}) AS line (id, amount)", "line.amount", f"{_STOCK}.id = line.id"
    return "", _amount_by_key(sorted(lines.items())), f"id IN ({_listed(sorted(lines))})"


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
