"""What ``distlock.first_free(...)`` returns."""

from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any, TypeVar
from weakref import ref

from django.db.models import Manager, Model, QuerySet

from django_distlock._leases.actors import current_actor
from django_distlock._leases.io import IO
from django_distlock._leases.service import current_service
from django_distlock._lock.block import Block
from django_distlock._lock.entries import FrameId, OpenBlock
from django_distlock._lock.holds import find_hold
from django_distlock._lock.lock import Enterable
from django_distlock._lock.options import Keywords, Options, distlock_options
from django_distlock._lock.request import Request
from django_distlock._lock.rows import names_and_keys, primary_of
from django_distlock._lock.scopes import final_names
from django_distlock._stores.operations import ListHolders
from django_distlock._support.fresh_reads import FreshReads
from django_distlock.exceptions import LockBusy

M = TypeVar("M", bound=Model)

# The first batch is enough for a small pool of workers. Each further one is twice as large.
FIRST_BATCH = 16
_POLL = 0.1


class _NoLongerMatches(Exception):
    """Ends a row's block as a failure, so that no cool-down starts."""


class FirstFree(Enterable[M | None]):
    """Can be kept and shared, as a ``Lock`` can. Each entry searches anew."""

    def __init__(self, queryset: QuerySet[M] | Manager[M], keywords: Keywords) -> None:
        if keywords.keys() & {"key", "on_busy"}:
            raise TypeError("first_free takes no key= or on_busy=. With no free row it gives None.")
        rows = _checked(queryset)
        # The row is always read again, so refresh= is a given, and using= needs no atomic=.
        given: Any = {"wait": 0} | keywords | {"refresh": True}
        options = distlock_options(**given)
        self._rows = rows if rows.ordered else rows.order_by("pk")
        self._patience = options.wait if isinstance(options.wait, (int, float)) else inf
        self._options = replace(options, wait=0, refresh=False)
        self._entries = []

    async def _enter(self, io: IO, site: str, frame: FrameId) -> M | None:
        if self._options.atomic and not io.blocking:
            raise TypeError("atomic=True needs synchronous code, as Django's transactions do.")
        rows = self._rows.using(self._options.using or primary_of(self._rows))
        search = _Search(io, rows, replace(self._options, using=rows.db), site)
        clock = current_service().client.clock
        give_up_at = clock.now() + self._patience
        while not (found := await search.run()) and search.met_rows and clock.now() < give_up_at:
            await io.mailbox(clock).take(min(clock.now() + _POLL, give_up_at))
        block, row = found or (None, None)
        self._entries.append(OpenBlock(frame, ref(current_actor()), block))
        return row


@dataclass
class _Search:
    _io: IO
    _rows: QuerySet[Any]
    _options: Options
    _site: str
    met_rows: bool = False

    async def run(self) -> tuple[Block, Any] | None:
        passed: set[str] = set()
        size = FIRST_BATCH
        while True:
            # From the start: an offset would skip rows, since others finish those ahead of it.
            rows = await self._io.run(partial(self._first_rows, size), uses_orm=True)
            self.met_rows = bool(passed or rows)
            batch = {name: key for name, key in rows if name not in passed}
            for name in await self._not_held(list(batch)):
                try:
                    return await self._take(name, batch[name])
                except LockBusy:
                    continue
                except _NoLongerMatches:  # Others are ahead, so the rest of the batch is old too.
                    passed.add(name)
                    break
            else:
                if len(rows) < size:
                    return None
                passed.update(batch)
                size *= 2

    def _first_rows(self, count: int) -> list[tuple[str, Any]]:
        """Their final names and their keys."""
        with FreshReads():
            rows = names_and_keys(self._rows, count)
        return [(final_names([name], self._options.scoped)[0], key) for name, key in rows]

    async def _not_held(self, names: list[str]) -> list[str]:
        """One question about all of them spares an attempt for each worker that is ahead."""
        taken = set()
        if names and self._options.limit == 1:  # Otherwise a holder may leave room.
            holders = await self._io.ask(
                current_service().client, ListHolders(names, reports=False)
            )
            taken = {holder.name for holder in holders}
        return [name for name in names if not (name in taken or find_hold(name))]

    async def _take(self, name: str, key: Any) -> tuple[Block, Any]:
        block = Block(self._io, Request([name], self._options, self._site))
        await block.enter()
        try:
            row = await self._io.run(self._rows.filter(pk=key).first, uses_orm=True)
            if row is None:
                raise _NoLongerMatches
        except BaseException as error:
            await block.exit(error)
            raise
        return block, row


def _checked(queryset: Any) -> QuerySet[Any]:
    if not isinstance(queryset, (QuerySet, Manager)):
        kind = type(queryset).__name__
        raise TypeError(f"first_free takes a queryset, such as Job.objects.all(), not a {kind}.")
    rows: Any = queryset.all()
    if rows.query.is_sliced or rows.query.combinator or rows._fields is not None:
        raise TypeError(
            "first_free reads each row again by its key, so it needs a queryset of instances "
            "that can still be filtered: no slice, union() or values()."
        )
    if rows.query.distinct_fields or any(
        getattr(part, "contains_over_clause", False)
        for part in (rows.query.where, *rows.query.annotations.values())
    ):
        raise TypeError(
            "first_free reads each row again alone, which would change what distinct(*fields) or "
            "a window function gives. Put that in a subquery: filter(pk__in=...)."
        )
    return rows  # type: ignore[no-any-return]
