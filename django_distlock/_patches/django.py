"""Django has no hooks for these. ``tests/transactions/test_django_internals.py`` pins them."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

from django.db import router

from django_distlock._patches.wrapping import wrap
from django_distlock._support.fresh_reads import fresh_databases

Method = Callable[..., Any]


def shadow(target: Any, **replacements: Any) -> dict[str, Any]:
    """Replace attributes of one connection, and return the originals."""
    originals = {name: getattr(target, name) for name in replacements}
    vars(target).update(replacements)
    return originals


@contextmanager
def shadowing(connection: Any, name: str, method: Method) -> Iterator[None]:
    was_shadowed, original = name in vars(connection), shadow(connection, **{name: method})
    try:
        yield
    finally:
        delattr(connection, name)
        vars(connection).update(original if was_shadowed else {})


@cache
def read_from_primaries() -> None:
    """Inside a block that protects rows, the router reads them where they are written."""
    wrap("django.db:router.db_for_read", _db_for_read)


def _db_for_read(db_for_read: Callable[..., str], /, model: Any, **hints: Any) -> str:
    if (fresh := fresh_databases()) and (primary := router.db_for_write(model, **hints)) in fresh:
        # A model that is only read, from a database of its own, gets "default" by default.
        writers = (each.db_for_write for each in router.routers if hasattr(each, "db_for_write"))
        if router.allow_migrate_model(primary, model) or any(w(model, **hints) for w in writers):
            return str(primary)
    return db_for_read(model, **hints)


def wrap_querysets(related_objects: Method, **methods: Method) -> None:
    """For ``require_lock``. A model's managers may each make querysets of another class."""
    wrap("django.db.models.deletion:Collector.related_objects", related_objects)
    for name, around in methods.items():
        wrap(f"django.db.models:QuerySet.{name}", around)


def wrap_model(model: Any, name: str, around: Method) -> None:
    """For ``require_lock``. ``around`` gets the bound method, and then the call's arguments."""
    own, present = vars(model).get(name), inspect.getattr_static(model, name)
    is_classmethod = isinstance(present, classmethod)

    @wraps(present.__func__ if is_classmethod else present)
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if own is None:  # Looked up now, since a child may have further bases.
            method = getattr(super(model, self), name)
        else:
            method = own.__get__(None, self) if is_classmethod else own.__get__(self)
        return around(method, self, *args, **kwargs)

    setattr(model, name, classmethod(wrapper) if is_classmethod else wrapper)
