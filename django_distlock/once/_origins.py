"""Tells a function that was renamed from another function that uses the same key."""

import inspect
from functools import partial
from importlib import import_module
from typing import Any
from weakref import WeakValueDictionary

from django_distlock.once._records import site_of

_functions: WeakValueDictionary[str, Any] = WeakValueDictionary()


def register(function: Any) -> str:
    """Return the name that the function's records carry. This is a stored format."""
    original = _original(function)
    name = f"{original.__module__}:{original.__qualname__}"[:255]
    _functions[name] = original
    return name


def is_another(name: str, function: Any) -> bool:
    """Whether a function of that name is still under ``once``. Records of 0.2 have no name."""
    if name and name not in _functions:
        module = name.partition(":")[0]
        try:
            import_module(module)  # A worker may not have loaded what a web process runs.
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
    other = _functions.get(name)
    # One function has two names if its file is both run as a script and imported.
    return other is not None and site_of(other) != site_of(_original(function))


def _original(function: Any) -> Any:
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _original(function.func)
    function = getattr(function, "__func__", function)
    return function if hasattr(function, "__qualname__") else type(function)
