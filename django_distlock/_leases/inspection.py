"""Who holds and who waits, and force-release. The names here are final: no scope is added."""

from collections.abc import Iterable
from operator import attrgetter

from django_distlock._leases.service import ask
from django_distlock._stores.operations import Evict, ListHolders, ListNames, ListWaiters
from django_distlock._stores.records import Holder, QueuedCaller
from django_distlock.signals import lock_force_released


def held_locks(search: str = "") -> list[Holder]:
    """List one record for each holder, by name and token, in every scope.

    Args:
        search: Only names that contain this text, in any case.
    """
    if not isinstance(search, str):
        raise TypeError(f"search must be text, not {search!r}.")
    search = search.casefold()
    return holders_of(name for name in held_names() if search in name.casefold())


def held_names() -> list[str]:
    return list(*ask(ListNames()))


def holders_of(names: Iterable[str], *, reports: bool = True) -> list[Holder]:
    """Without their reports, holders have no stack and no wait, and are far less to read."""
    (holders,) = ask(ListHolders(list(names), reports))
    return sorted(holders, key=attrgetter("name", "token"))


def waiters_of(name: str) -> list[QueuedCaller]:
    return list(*ask(ListWaiters(name)))


def evict(name: str, token: int | None) -> list[Holder]:
    """Force-release, and return the holders that were evicted."""
    # Naming the tokens keeps a repeated operation from evicting the next holder too.
    holders = [held for held in holders_of([name]) if token in (None, held.token)]
    if not (holders and all(ask(Evict(name, [held.token for held in holders])))):
        return []
    for held in holders:
        lock_force_released.announce(
            name=name, label=held.label, kind=held.kind, token=held.token, held=held.held_for
        )
    return holders
