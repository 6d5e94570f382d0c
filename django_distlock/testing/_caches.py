"""Makes each call to a Django cache a step, and puts back the keys that an order wrote."""

import inspect
import sys
import threading
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from django.conf import settings
from django.core.cache.backends.base import BaseCache
from django.core.cache.backends.db import DatabaseCache
from django.core.cache.backends.dummy import DummyCache
from django.utils.module_loading import import_string

from django_distlock._support.sites import is_in
from django_distlock.testing._callers import Stage

_READS = ("get", "get_many", "has_key")
_WRITES = ("add", "decr", "delete", "delete_many", "incr", "set", "set_many", "touch")
_PARAMETERS = {
    name: list(inspect.signature(getattr(BaseCache, name)).parameters)[1:]
    for name in (*_READS, *_WRITES)
}
_ABSENT = object()


class Caches:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._before: list[tuple[Any, str, int | None, Any]] = []
        self._busy: set[threading.Thread] = set()  # Inside one call, which may make others.

    def patches(self) -> list[tuple[Any, str, Callable[..., Any]]]:
        """What a backend leaves to ``BaseCache`` is made of its other calls, and is not atomic."""
        backends = {import_string(each["BACKEND"]) for each in settings.CACHES.values()}
        return [
            (backend, name, partial(self._call, name))
            for backend in backends
            if issubclass(backend, BaseCache)
            and not issubclass(backend, (DatabaseCache, DummyCache))
            for name in _PARAMETERS
            if getattr(backend, name) is not getattr(BaseCache, name)
        ]

    def restore(self) -> None:
        for cache, key, version, value in reversed(self._before):
            if value is _ABSENT:
                cache.delete(key, version=version)
            else:
                cache.set(key, value, version=version)

    def _call(
        self, name: str, cache: Any, call: Callable[[], Any], /, *args: Any, **named: Any
    ) -> Any:
        thread = threading.current_thread()
        if thread in self._busy or is_in(sys._getframe(2), "cachalot"):  # It only invalidates.
            return call()
        given = dict(zip(_PARAMETERS[name], args, strict=False)) | named
        many, version = given.get("keys", given.get("data", ())), given.get("version")
        keys = [given["key"]] if "key" in given else many if isinstance(many, Collection) else []
        if caller := self._stage.caller_here("a cache"):
            caller.take_turn()
            caller.tell(f"cache.{name}", " ".join(sorted(map(str, keys))))
        self._busy.add(thread)
        try:
            for key in keys if name in _WRITES else ():
                self._before.append((cache, key, version, cache.get(key, _ABSENT, version=version)))
            return call()
        finally:
            self._busy.remove(thread)
