"""The entry points: ``distlock`` and ``force_release``."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from django.db.models import Manager, Model, QuerySet

from django_distlock._leases.inspection import evict
from django_distlock._leases.io import ASYNCIO, BLOCKING, finish
from django_distlock._lock.first_free import FirstFree
from django_distlock._lock.handles import Detached
from django_distlock._lock.lock import Lock
from django_distlock._lock.names import Target, Targets, flatten, name_of
from django_distlock._lock.options import (
    DEFAULT_OPTIONS,
    Default,
    Keywords,
    distlock_options,
    require_flags,
    scoped_option,
)
from django_distlock._lock.scopes import LONGEST_FINAL_NAME, final_names
from django_distlock._lock.spellings import as_stored
from django_distlock._support.durations import Duration

P = ParamSpec("P")
R = TypeVar("R")
M = TypeVar("M", bound=Model)

Handle = dict[str, Any]


class _Distlock:
    """Lock names or model instances across processes, in a ``with`` block or as a decorator.

        with distlock(account, atomic=True, refresh=True):
            account.balance += 10
            account.save()

    Durations are seconds or a ``timedelta``.

    Args:
        *names: Strings or model instances, or one iterable of them. On a decorator, a string is
            a template such as "cart:{cart.pk}", and no name at all means the function's own.
        ttl: The lease, which is renewed while you work. A dead holder blocks others this long.
            By default, the TTL setting.
        wait: How long to queue before LockBusy. 0 tries once, and None waits for ever.
            By default, the WAIT setting.
        renew: False gives a fixed lease.
        max_hold: The lease ends after this long, even if it is renewed.
        cooldown: After the block succeeds and commits, the lock stays taken this long.
        atomic: Run the block in a transaction that a stale holder cannot commit.
        using: The database of ``atomic``, and the one that ``refresh`` reads.
        until_commit: Keep the lock until the surrounding transaction ends. By default this is
            on, except for a ``limit`` above 1 with no ``cooldown``.
        refresh: Reload the locked instances on entry.
        shared: Take a read lock, which other readers can join.
        limit: Let this many hold the lock at once.
        rate: Hold nothing, and admit this many entries in any window, such as "10/s".
        scoped: False gives one lock to all tenants, where the SCOPE setting would give one each.
            A row has one lock for all, unless this is True.
        label: A fixed name for metrics. By default, the template or the name up to a colon.
        note: Text for operators, shown with the holder. On a decorator it is a template.
        key: On a decorator, a function of the call's arguments that returns the names.
        on_busy: On a decorator, a function that is called with the call's arguments in place
            of raising LockBusy.

    Raises:
        LockBusy: Others held it for the whole wait. The body did not run.
        LockUnavailable: The store could not be reached. The body did not run.
        LockLost: The lease ended before the block or its transaction did.
        LockError: The block could not protect its rows, or would wait for itself.
        TypeError, ValueError: A name or an option is unfit.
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

    def first_free(
        self, queryset: QuerySet[M] | Manager[M], /, **options: Unpack[Keywords]
    ) -> FirstFree[M]:
        """Lock the first row that nobody holds, in a ``with`` or ``async with`` block.

            with distlock.first_free(Job.objects.filter(state="new"), atomic=True) as job:
                ...

        The block gets the row as it is under the lock, or None if there is no such row.

        Args:
            queryset: The rows to choose from. If it has no order, they are tried by primary key.
            **options: As for ``distlock``. ``using`` is by default the database that the rows
                are written to. ``wait`` is how long to keep looking while every row is held,
                and is 0 by default.

        Raises:
            TypeError: The queryset's rows cannot be read again one by one.
            LockError: As ``distlock`` does, but never ``LockBusy``.
        """
        if options.get("rate") is not None:
            raise TypeError("A rate is never held, so it cannot keep others off a row.")
        return FirstFree(queryset, options)

    def resume(
        self, handle: Handle, /, *, keep_on_error: bool = False, **options: Unpack[Keywords]
    ) -> Lock:
        """Take over a detached lease, in a ``with`` block or by ``acquire()``.

        Args:
            handle: What ``lease.detach()`` returned.
            keep_on_error: If the block raises or is rolled back, hand the lease back, so that a
                retry can resume the same handle.
            **options: As for ``distlock``, but for ``shared`` and ``limit``: it keeps its kind.

        Raises:
            LockLost: On entry, if the lease has ended or has been resumed already.
            ValueError: It is not a whole handle.
        """
        if options.keys() & {"shared", "limit", "rate"}:
            raise TypeError("A resumed lease keeps its kind: it takes no shared=, limit= or rate=.")
        require_flags(keep_on_error=keep_on_error)
        detached = Detached(handle)
        parsed = distlock_options(**detached.keywords | options)
        if keep_on_error:  # Like a cool-down, it depends on how the transaction ends.
            until_commit = options.get("until_commit") is not False
            parsed = replace(parsed, keep_on_error=True, until_commit=until_commit)
        return Lock((), parsed, detached)

    def extend(self, handle: Handle, /, *, ttl: Duration | None = None) -> None:
        """Prolong a detached lease. Raises ``LockLost`` if it has ended or has been resumed.

        Args:
            handle: What ``lease.detach()`` returned. It stays valid.
            ttl: How long the lease lasts from now. By default, as long as it was detached for.
        """
        finish(Detached(handle).extend(BLOCKING, ttl))

    async def aextend(self, handle: Handle, /, *, ttl: Duration | None = None) -> None:
        """As ``extend``."""
        await Detached(handle).extend(ASYNCIO, ttl)

    def release(self, handle: Handle, /) -> bool:
        """Free a detached lease. Returns False if it had ended, or has been resumed.

        Args:
            handle: What ``lease.detach()`` returned.
        """
        return finish(Detached(handle).release(BLOCKING))

    async def arelease(self, handle: Handle, /) -> bool:
        """As ``release``."""
        return await Detached(handle).release(ASYNCIO)


def _is_function(value: object) -> bool:
    return isinstance(value, classmethod) or (callable(value) and not isinstance(value, Model))


distlock = _Distlock()


def force_release(
    name: Target, token: int | None = None, *, scoped: bool | Default = Default.SETTING
) -> bool:
    """Evict holders and serve the queue. Returns whether any was evicted.

    Args:
        name: A string or a model instance, as ``distlock`` takes it. With a token, it may also
            be a name from ``held_locks()``, in any scope.
        token: Evict only the holder with this token. By default, evict all.
        scoped: As for ``distlock``.

    Raises:
        LockUnavailable: The store did not answer, so a holder may or may not have been evicted.
    """
    if token is not None and type(token) is not int:
        raise TypeError(f"token must be a whole number, as held_locks() gives it, not {token!r}.")
    text = name_of(name, LONGEST_FINAL_NAME)
    stored, _absent = as_stored([text], [name] if isinstance(name, Model) else [])
    (final,) = final_names(stored, scoped_option(scoped))
    return bool(evict(final, token) or (token is not None and final != text and evict(text, token)))
