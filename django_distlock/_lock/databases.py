"""Which databases a block is about, and whether it can protect their rows."""

from collections.abc import Sequence

from django.db import DEFAULT_DB_ALIAS, connections, router
from django.db.models import Model

from django_distlock._lock.names import name_of, row_named
from django_distlock._lock.request import Request
from django_distlock._lock.rows import home_of
from django_distlock._lock.scopes import given_name
from django_distlock._lock.spellings import as_stored
from django_distlock._lock.transactions.fence import require_current_snapshot
from django_distlock._patches.django import read_from_primaries
from django_distlock._support.fresh_reads import FreshReads, has_query_cache
from django_distlock.exceptions import LockError


def reads_for(request: Request, is_blocking: bool) -> FreshReads | None:
    """How the block must read. Raises ``LockError`` if it could not protect its rows."""
    options, names = request.options, [given_name(name) for name in request.names if "." in name]
    if not (options.atomic or options.refresh or any(map(row_named, names))):
        is_needed = has_query_cache() and options.limit <= 1
        return FreshReads() if is_needed else None
    homes = _homes_of(names, request.instances)
    if options.atomic or options.using:
        _require_one_database(homes, options.using)
        homes = {options.using or DEFAULT_DB_ALIAS}
    for alias in (homes or [DEFAULT_DB_ALIAS]) if is_blocking else ():
        require_current_snapshot(connections[alias])
    if router.routers:
        read_from_primaries()
    return FreshReads(homes) if router.routers or has_query_cache() else None


def require_same_spellings(request: Request) -> None:
    """A row that was absent may have appeared under another spelling, and another lock."""
    if any(each.needs_rollback for each in connections.all(initialized_only=True)):
        return
    stored, _absent = as_stored(list(request.absent), request.instances, request.options.using)
    if others := sorted(set(stored) - set(request.absent)):
        raise LockError(
            f"The row {others[0]!r} was created while its key was locked in another spelling, "
            "so the block was not protected. Spell the key one way, or use atomic=True, which "
            "rolls such a block back."
        )


def _homes_of(names: Sequence[str], instances: Sequence[Model]) -> set[str]:
    """Where the locked rows are written, as far as a router or an instance tells."""
    homes = {home for instance in instances if (home := home_of(instance))}
    if router.routers:
        as_text = set(names) - set(map(name_of, instances))
        homes |= {router.db_for_write(row.model) for row in map(row_named, as_text) if row}
    return homes


def _require_one_database(homes: set[str], using: str | None) -> None:
    """Moving the transaction unasked would leave the block's writes to "default" outside it."""
    if len(homes) > 1:
        raise LockError(
            f"These rows are written to the databases {' and '.join(map(repr, sorted(homes)))}, "
            "and using= or a transaction covers only one. Nest a block for each, with its using=."
        )
    if using is None and homes - {DEFAULT_DB_ALIAS}:
        raise LockError(
            f"The locked rows are written to the database {min(homes)!r}, but atomic=True would "
            f"protect {DEFAULT_DB_ALIAS!r}. Pass using={min(homes)!r}, or using='default' if "
            "the block writes there."
        )
