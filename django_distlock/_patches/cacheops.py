"""django-cacheops answers no read under a lock, hears of a refused COMMIT, and frees no lock."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from django.db.models import QuerySet

from django_distlock._patches.redis import LockKeys, spare
from django_distlock._patches.wrapping import wrap
from django_distlock._support.fresh_reads import bypasses_caches


@cache
def install(keys_beside: Callable[[str], LockKeys | None]) -> None:
    def invalidate_all(flush: Any) -> Any:
        keys = keys_beside("")
        return spare(flush.__self__, keys, flush) if keys else flush()

    wrap("cacheops.redis:redis_client.flushdb", invalidate_all)
    # It neither reads nor fills its cache in a transaction that has written.
    wrap("cacheops.transaction:TransactionState.is_dirty", _is_dirty)
    # It copies its methods to QuerySet when its app is ready, before or after this one.
    is_copied = hasattr(QuerySet, "_should_cache")
    owner = "django.db.models:QuerySet" if is_copied else "cacheops.query:QuerySetMixin"
    wrap(f"{owner}._should_cache", _should_cache)


def forget_transaction(alias: str) -> None:
    """Only a ``DatabaseError`` tells it that a COMMIT failed. It would wait for that one for ever,
    and hold back every later invalidation of this thread.
    """
    states = getattr(sys.modules.get("cacheops.transaction"), "transaction_states", None)
    if states is not None and states[alias]:
        states[alias].rollback()


def _is_dirty(is_dirty: Callable[..., bool], state: object) -> bool:
    return bypasses_caches() or is_dirty(state)


def _should_cache(should_cache: Callable[..., bool], queryset: Any, *args: Any) -> bool:
    return should_cache(queryset, *args) and not bypasses_caches(queryset.model)
