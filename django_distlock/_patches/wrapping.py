from collections.abc import Callable
from functools import wraps
from inspect import iscoroutinefunction
from pkgutil import resolve_name
from typing import Any

# What could not be patched, because a library has moved it. A system check reports these.
moved: list[str] = []


def wrap(path: str, around: Callable[..., Any]) -> None:
    """Replace "module:Class.method". ``around`` gets the original, and then its arguments."""
    owner_path, _, name = path.rpartition("." if "." in path.partition(":")[2] else ":")
    try:
        owner = resolve_name(owner_path)
        original = getattr(owner, name)
    except (ImportError, AttributeError):
        moved.append(path)
        return

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await around(original, *args, **kwargs)

    setattr(owner, name, wraps(original)(awaited if iscoroutinefunction(around) else wrapper))
