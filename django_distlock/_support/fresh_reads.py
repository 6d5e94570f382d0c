"""Where the ORM must read what is committed, and not what a replica or a query cache has."""

import sys
from collections.abc import Collection
from contextvars import ContextVar
from typing import Any
from weakref import ref

_OWN_APPS = ("django_distlock", "distlock_inventory")


class FreshReads:
    """Inside it no query cache answers, and models written to ``databases`` are read there.

    It may be left in another context than it was entered in, as a fixture or a generator is.
    """

    def __init__(self, databases: Collection[str] = ()) -> None:
        self.databases = databases
        self.is_open = False

    def __enter__(self) -> None:
        self.is_open = True
        _entered.set((*map(ref, _open()), ref(self)))

    def __exit__(self, *exc_info: object) -> None:
        self.is_open = False


# Weakly, so that one whose exit an interrupt has skipped ends with its block.
_entered: ContextVar[tuple[ref[FreshReads], ...]] = ContextVar("distlock_fresh_reads", default=())


def _open() -> list[FreshReads]:
    return [each for weak in _entered.get() if (each := weak()) and each.is_open]


def has_query_cache() -> bool:
    return "cachalot" in sys.modules or "cacheops" in sys.modules


def fresh_databases() -> set[str]:
    return {alias for each in _open() for alias in each.databases}


def bypasses_caches(model: Any = None) -> bool:
    """The library's own tables change by the clock and by SQL that a cache does not follow."""
    return bool(_open() or (model and model._meta.app_label in _OWN_APPS))
