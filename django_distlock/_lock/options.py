"""A lock's options, validated once."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypedDict

from django.utils.functional import Promise

from django_distlock._lock.names import Targets
from django_distlock._stores.records import Kind
from django_distlock._support.durations import Duration, seconds
from django_distlock._support.rates import Rate, parse_rate

LONGEST_LABEL = 200
LONGEST_NOTE = 500
_HIGHEST_LIMIT = 1_000_000


class Default(Enum):
    """Stands for an option that is left out, where None means something else or is refused."""

    SETTING = "setting"


class Keywords(TypedDict, total=False):
    ttl: Duration | None
    wait: Duration | None
    renew: bool
    max_hold: Duration | None
    cooldown: Duration | None
    atomic: bool
    using: str | None
    until_commit: bool | None
    refresh: bool
    shared: bool
    limit: int | None
    rate: str | None
    scoped: bool
    label: str | None
    note: str | None
    key: Callable[..., Targets] | None
    on_busy: Callable[..., Any] | None


@dataclass(frozen=True, slots=True)
class Options:
    kind: Kind
    limit: int  # 0 is no limit.
    ttl: float | None
    wait: float | Default | None
    renew: bool
    max_hold: float | None
    cooldown: float  # 0 is none.
    atomic: bool
    using: str | None
    until_commit: bool
    refresh: bool
    scoped: bool | None  # None is all but rows.
    label: str | None
    note: str
    key: Callable[..., Targets] | None
    on_busy: Callable[..., Any] | None
    rate: Rate | None
    keep_on_error: bool = False


def distlock_options(
    *,
    ttl: Duration | None = None,
    wait: Duration | Default | None = Default.SETTING,
    renew: bool = True,
    max_hold: Duration | None = None,
    cooldown: Duration | None = None,
    atomic: bool = False,
    using: str | None = None,
    until_commit: bool | None = None,
    refresh: bool = False,
    shared: bool = False,
    limit: int | None = None,
    rate: str | None = None,
    scoped: bool | Default = Default.SETTING,
    label: str | None = None,
    note: str | None = None,
    key: Callable[..., Targets] | None = None,
    on_busy: Callable[..., Any] | None = None,
) -> Options:
    require_flags(renew=renew, atomic=atomic, refresh=refresh, shared=shared)
    if until_commit is not None:
        require_flags(until_commit=until_commit)
    if rate is not None:
        flags = {"shared": shared, "atomic": atomic, "refresh": refresh, "renew": not renew}
        terms = {"limit": limit, "cooldown": cooldown, "ttl": ttl, "max_hold": max_hold}
        for option, value in (flags | terms | {"until_commit": until_commit}).items():
            if value is not None and value is not False:
                raise ValueError(
                    f"A rate is never held, so it takes no {option}=. Nest a lock and a rate."
                )
    if limit is not None and checked_limit(limit, "limit must be") > 1 and shared:
        raise ValueError("A lock is either shared or has a limit, not both.")
    alone = not shared and limit in (None, 1)
    if atomic and not alone:
        raise ValueError("atomic=True needs an exclusive lock, not a shared one or a limit.")
    if using is not None and not isinstance(using, str):
        raise TypeError(f"using must be an alias in DATABASES, not {using!r}.")
    if using is not None and not (atomic or refresh):
        raise ValueError("using= names the database for atomic=True or refresh=True: add one.")
    if label is not None and not (isinstance(label, str) and len(label) <= LONGEST_LABEL):
        raise ValueError(f"label must be a string of up to {LONGEST_LABEL} characters.")
    if not (key is None or callable(key)) or not (on_busy is None or callable(on_busy)):
        raise TypeError("key= and on_busy= take a function.")
    if wait is not None and not isinstance(wait, Default):
        wait = seconds("wait", wait, minimum=0)
    rest = 0 if cooldown is None else seconds("cooldown", cooldown, minimum=0)
    return Options(
        "shared" if shared else "exclusive" if limit is None or atomic else "counted",
        0 if shared else limit or 1,
        None if ttl is None else seconds("ttl", ttl),
        wait,
        renew,
        None if max_hold is None else seconds("max_hold", max_hold),
        rest,
        atomic,
        using,
        bool(alone or shared or rest) if until_commit is None else until_commit,
        refresh,
        scoped_option(scoped),
        label,
        "" if note is None else _note(note),
        key,
        on_busy,
        None if rate is None else parse_rate(rate),
    )


def require_flags(**flags: object) -> None:
    for option, value in flags.items():
        if value not in (True, False):  # shared="no" would be true, and renew=None false.
            raise TypeError(f"{option} must be True or False, not {value!r}.")


def checked_limit(value: object, demand: str) -> int:
    message = f"{demand} a whole number from 1 to {_HIGHEST_LIMIT:,}, not {value!r}."
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(message)
    if not 1 <= value <= _HIGHEST_LIMIT:
        raise ValueError(message)
    return value


def scoped_option(scoped: bool | Default) -> bool | None:
    if isinstance(scoped, Default):
        return None
    require_flags(scoped=scoped)
    return scoped


def _note(value: object) -> str:
    if not isinstance(value, (str, Promise)):
        raise TypeError(f"note must be text, not {value!r}.")
    if len(text := str(value)) > LONGEST_NOTE:
        raise ValueError(f"note has {len(text):,} characters, and the limit is {LONGEST_NOTE}.")
    return text


DEFAULT_OPTIONS = distlock_options()
