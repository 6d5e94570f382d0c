"""Who holds and who waits, and force-release."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from django_distlock.signals import lock_force_released
from django_distlock.store.base import Store, get_store
from django_distlock.store.io import BLOCKING, IO, finish
from django_distlock.store.layout import BUCKETS, Place, decode_name
from django_distlock.store.link import unwrap
from django_distlock.store.records import HeldLock, QueuedCaller, parse_holder, parse_waiter
from django_distlock.store.scripts import EVICT, LIST_HOLDERS, LIST_NAMES, LIST_WAITERS, Call


class _Named(NamedTuple):
    place: Place


def held_locks(search: str = "") -> list[HeldLock]:
    """One record per holder, by name and token. ``search`` is part of a name, in any case."""
    store, search = get_store(), search.casefold()
    calls = [store.call_many(LIST_NAMES, bucket, [], []) for bucket in range(BUCKETS)]
    names = (decode_name(raw) for reply in _run(store, calls) for raw in reply)
    return finish(holders_of(BLOCKING, [name for name in names if search in name.casefold()]))


async def holders_of(io: IO, names: Iterable[str]) -> list[HeldLock]:
    store = get_store()
    items = [_Named(store.layout.place(name)) for name in names]
    if not items:
        return []
    batches, calls = store.batch(LIST_HOLDERS, items, lambda item: ())
    holders = []
    for batch, reply in zip(batches, await io.execute(store, calls), strict=True):
        now_ms, *fields = unwrap(reply)
        for start in range(0, len(fields), 3):
            position, waiters, record = fields[start : start + 3]
            holders.append(parse_holder(batch[position - 1].place.name, record, now_ms, waiters))
    return sorted(holders, key=lambda holder: (holder.name, holder.token))


def waiters_of(name: str) -> list[QueuedCaller]:
    store = get_store()
    ((now_ms, *records),) = _run(store, [store.call(LIST_WAITERS, store.place(name))])
    return [parse_waiter(name, record, now_ms) for record in records]


def evict(name: str, token: int | None) -> list[HeldLock]:
    """Force-release, and return the holders that were evicted."""
    store = get_store()
    # Naming the tokens keeps a repeated script from evicting the next holder too.
    holders = [held for held in finish(holders_of(BLOCKING, [name])) if token in (None, held.token)]
    if not holders:
        return []
    call = store.call(EVICT, store.place(name), *(b"%d" % held.token for held in holders))
    if not _run(store, [call])[0] and not call.repeated:
        return []
    for held in holders:
        lock_force_released.announce(
            name=name, label=held.label, kind=held.kind, token=held.token, held=held.held_for
        )
    return holders


def _run(store: Store, calls: list[Call]) -> list[Any]:
    return [unwrap(reply) for reply in finish(BLOCKING.execute(store, calls))]
