"""Single flight: many callers miss the cache at once, and one of them computes the value."""

import inspect
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, TypeVar, cast

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.core.cache import DEFAULT_CACHE_ALIAS, caches
from django.core.cache.backends.base import DEFAULT_TIMEOUT, default_key_func

from django_distlock._lock import Lock, distlock
from django_distlock._lock.options import Default
from django_distlock._support.durations import Duration
from django_distlock.exceptions import LockBusy

__all__ = ["aget_or_set", "get_or_set"]

T = TypeVar("T")

_MISSING = object()


def get_or_set(
    key: str,
    compute: Callable[[], T],
    timeout: Duration | None = DEFAULT_TIMEOUT,
    *,
    cache: str = DEFAULT_CACHE_ALIAS,
    wait: Duration | Default | None = Default.SETTING,
) -> T:
    """Return the cached value, which may be None, or compute it once for all callers.

    Args:
        key: The cache key.
        compute: A function without arguments that returns the value.
        timeout: How long the value is cached. None is for ever. By default, the cache's own.
        cache: The alias of the cache.
        wait: How long to wait for another caller's value before ``LockBusy``.
    """
    backend = caches[cache]
    value = backend.get(key, _MISSING)
    if value is _MISSING:
        try:
            with _lock(cache, key, wait) as lease:
                value = backend.get(key, _MISSING)
                if value is _MISSING:
                    value = compute()
                    lease.check()  # A successor may have stored a newer value.
                    backend.set(key, value, _seconds(timeout))
        except LockBusy:
            # The value may be there, with a long queue of callers reading it in turn.
            if (value := backend.get(key, _MISSING)) is _MISSING:
                raise
    return cast(T, value)


async def aget_or_set(
    key: str,
    compute: Callable[[], Awaitable[T]] | Callable[[], T],
    timeout: Duration | None = DEFAULT_TIMEOUT,
    *,
    cache: str = DEFAULT_CACHE_ALIAS,
    wait: Duration | Default | None = Default.SETTING,
) -> T:
    """As ``get_or_set``. A synchronous ``compute`` runs in a thread."""
    backend = caches[cache]
    value = await backend.aget(key, _MISSING)
    if value is _MISSING:
        # A KEY_FUNCTION must see what it sees under aget(), such as the connection's tenant.
        lock = await sync_to_async(_lock)(cache, key, wait)
        try:
            async with lock as lease:
                value = await backend.aget(key, _MISSING)
                if value is _MISSING:
                    value = (
                        compute()
                        if iscoroutinefunction(compute)
                        else await sync_to_async(compute)()
                    )
                    if inspect.isawaitable(value):
                        value = await value
                    lease.check()
                    await backend.aset(key, value, _seconds(timeout))
        except LockBusy:
            if (value := await backend.aget(key, _MISSING)) is _MISSING:
                raise
    return cast(T, value)


def _lock(cache: str, key: str, wait: Any) -> Lock:
    """One lock for one cache entry, so the cache tells tenants apart, and not the scope."""
    if getattr(caches[cache], "key_func", default_key_func) is not default_key_func:
        key = caches[cache].make_key(key)
    return distlock(f"cache:{cache}:{key}", wait=wait, until_commit=False, scoped=False)


def _seconds(timeout: Any) -> Any:
    return timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
