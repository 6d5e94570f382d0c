"""Clearing one of Django's caches spares the locks that share its Redis database.

Every backend's ``clear()`` ends in ``flushdb()`` of redis-py or valkey-py, so that is where it is
caught. The backend's sharding and its handling of errors then work as before.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

from django.core.cache import caches

from django_distlock._patches.wrapping import wrap

_BATCH = 1000
_LIBRARIES = ("redis", "valkey")


class LockKeys(NamedTuple):
    includes: Callable[[bytes | str], bool]
    are_there: bool  # Whether the settings put them in the cache's database.
    # One of these is wherever locks have been. Two addresses may lead to one database.
    traces: list[bytes]


_sparing: ContextVar[LockKeys | None] = ContextVar("distlock_sparing", default=None)


@cache
def install(keys_beside: Callable[[str], LockKeys | None]) -> None:
    """``keys_beside`` takes a cache's alias."""

    def clear(original: Any, backend: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _sparing_keys(keys_beside(getattr(backend, "_distlock_alias", ""))):
            return original(backend, *args, **kwargs)

    async def aclear(original: Any, backend: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _sparing_keys(keys_beside(getattr(backend, "_distlock_alias", ""))):
            return await original(backend, *args, **kwargs)

    @cache
    def catch_clears(kind: Any) -> None:
        around = aclear if inspect.iscoroutinefunction(kind.clear) else clear
        wrap(f"{kind.__module__}:{kind.__qualname__}.clear", around)

    def protect(alias: str, backend: Any) -> Any:
        modules = " ".join(base.__module__ for base in type(backend).__mro__)
        if any(library in modules for library in _LIBRARIES):
            backend._distlock_alias = alias
            catch_clears(backend.__class__)
        return backend

    wrap(
        "django.core.cache:caches.create_connection", lambda new, alias: protect(alias, new(alias))
    )
    for alias in caches:
        if hasattr(caches._connections, alias):  # type: ignore[attr-defined]
            protect(alias, caches[alias])


@contextmanager
def _sparing_keys(keys: LockKeys | None) -> Iterator[None]:
    for library in filter(sys.modules.get, _LIBRARIES):
        _catch_flushes(library)
    token = _sparing.set(keys)
    try:
        yield
    finally:
        _sparing.reset(token)


@cache
def _catch_flushes(library: str) -> None:
    wrap(f"{library}.commands.core:ManagementCommands.flushdb", _flushdb)


def _flushdb(flushdb: Callable[..., Any], client: Any, *args: Any, **kwargs: Any) -> Any:
    flush = partial(flushdb, client, *args, **kwargs)
    if not (keys := _sparing.get()):
        return flush()
    is_async = inspect.iscoroutinefunction(client.execute_command)
    return (_aspare if is_async else spare)(client, keys, flush)


def spare(client: Any, keys: LockKeys, flush: Callable[[], Any]) -> Any:
    """In place of ``flush``, if the locks are there, delete all other keys."""
    is_shared = keys.are_there
    with _unless_forbidden():
        is_shared = is_shared or client.exists(*keys.traces)
    if not is_shared:
        return flush()
    others = (key for key in client.scan_iter(count=_BATCH) if not keys.includes(key))
    while batch := list(islice(others, _BATCH)):
        client.unlink(*batch)
    return True


async def _aspare(client: Any, keys: LockKeys, flush: Callable[[], Any]) -> Any:
    is_shared = keys.are_there
    with _unless_forbidden():
        is_shared = is_shared or await client.exists(*keys.traces)
    if not is_shared:
        return await flush()
    async for key in client.scan_iter(count=_BATCH):
        if not keys.includes(key):
            await client.unlink(key)
    return True


def _unless_forbidden() -> suppress:
    """A cache's user may have no right to the locks' keys. Then the settings decide."""
    libraries = filter(sys.modules.get, _LIBRARIES)
    return suppress(*(sys.modules[name].exceptions.NoPermissionError for name in libraries))
