"""The entry points: ``distlock`` and ``force_release``."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from django.db.models import Model

from django_distlock.handles import read_handle
from django_distlock.lock import Lock, ResumedLock
from django_distlock.names import Target, Targets, flatten, name_of
from django_distlock.options import DEFAULT_OPTIONS, Keywords, distlock_options
from django_distlock.store.inspection import evict

P = ParamSpec("P")
R = TypeVar("R")


class _Distlock:
    """Lock names or model instances across processes, in a ``with`` block or as a decorator.

    The options are described in docs/reference.md.
    """

    @overload
    def __call__(
        self, function: Callable[P, R], /, **options: Unpack[Keywords]
    ) -> Callable[P, R]: ...

    @overload
    def __call__(self, *names: Targets, **options: Unpack[Keywords]) -> Lock: ...

    def __call__(self, *names: Any, **options: Unpack[Keywords]) -> Any:
        parsed = distlock_options(**options) if options else DEFAULT_OPTIONS
        if len(names) == 1 and type(names[0]) is str:
            return Lock(names, parsed)
        if len(names) == 1 and _is_function(names[0]):
            return Lock(None, parsed)(names[0])
        return Lock(flatten(names) if names else None, parsed)

    def resume(self, handle: dict[str, Any], /, **options: Unpack[Keywords]) -> Lock:
        """Take over a detached lease, once. It keeps its kind; other options can be changed."""
        if options.keys() & {"shared", "limit"}:
            raise TypeError("A resumed lease keeps its kind, so it takes no shared= or limit=.")
        owners, stored = read_handle(handle)
        return ResumedLock(owners, distlock_options(**stored | options))


def _is_function(value: object) -> bool:
    return isinstance(value, classmethod) or (callable(value) and not isinstance(value, Model))


distlock = _Distlock()


def force_release(name: Target, token: int | None = None) -> bool:
    """Evict the holder with that token, or every holder. Return whether any was evicted."""
    if token is not None and type(token) is not int:
        raise TypeError(f"token must be a whole number, as held_locks() gives it, not {token!r}.")
    return bool(evict(name_of(name), token))
