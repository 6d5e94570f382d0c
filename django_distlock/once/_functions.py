import json
from collections.abc import Callable
from functools import wraps
from string import Formatter
from typing import Any, ParamSpec

from django_distlock._lock.name_templates import NameTemplate, bind, signature_of
from django_distlock._lock.options import Default
from django_distlock._support.durations import Duration
from django_distlock.exceptions import LockError
from django_distlock.once import _origins
from django_distlock.once._records import KEEP, Record, Rules, require_plain_function, site_of

P = ParamSpec("P")


def once(
    template: str | None = None,
    /,
    *,
    key: Callable[..., str] | None = None,
    keep: Duration = KEEP,
    using: str | None = None,
    wait: Duration | Default | None = Default.SETTING,
) -> Callable[[Callable[P, Any]], Callable[P, Any]]:
    """Commit a function's database work once for each key. Later calls get the stored result.

        @once("stripe:{event[id]}")
        def apply(event): ...

    The function runs in a fenced transaction, so an exception stores nothing. Every caller gets
    the result as JSON gives it back.

    Args:
        template: The key, filled from the call's arguments. It must start with literal text.
        key: In place of a template, a function of the call's arguments that returns the key.
        keep: How long a key is remembered, in seconds or as a ``timedelta``.
        using: The database that the function writes to. By default, "default".
        wait: How long to wait for a running call with the same key, before ``LockBusy``.
            None waits for ever. By default, the WAIT setting.

    Raises:
        TypeError: JSON cannot carry the result, or ``key`` gave no text.
        ValueError: A field cannot be part of a key, or the result is too long for the database.
        TransactionManagementError: The function hid an error that spoiled its transaction.
        LockError: Another function has used the key. Also ``LockBusy``, ``LockLost`` and
            ``LockUnavailable``, as from any lock.
    """
    _check_source(template, key)
    rules = Rules(keep, using, wait)

    def decorate(function: Any) -> Any:
        if isinstance(function, (staticmethod, classmethod)):
            return type(function)(decorate(function.__func__))
        require_plain_function("once", function)
        title, site = getattr(function, "__qualname__", "The function"), site_of(function)
        key_of = key or _filling(str(template), function, title)
        name = _origins.register(function)

        @wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not (isinstance(text := key_of(*args, **kwargs), str) and text):
                raise TypeError(f"The key of {title} must be text that is not empty: {text!r}.")
            record = Record("once", text[:], rules, name)
            stored = record.read_or_run(lambda: _as_json(function(*args, **kwargs), title), site)
            if record.function != name and _origins.is_another(record.function, function):
                raise LockError(
                    f"{name} did not run, because {record.function} has used the key {text!r}. "
                    "Start each function's keys with text of its own. If the two do the same "
                    "work, have both call one function that has @once."
                )
            return json.loads(str(stored))

        return wrapper

    return decorate


def _check_source(template: object, key: object) -> None:
    if not (isinstance(template, str) if key is None else callable(key) and template is None):
        raise TypeError('once needs either a template, as in @once("order:{order.pk}"), or key=.')
    if isinstance(template, str) and not next(iter(Formatter().parse(template)), [""])[0]:
        raise ValueError(
            f"The key {template!r} must start with literal text, as in 'refund:{template}'. "
            "Otherwise two functions that are called with one value would pass for each other."
        )


def _filling(text: str, function: Any, title: str) -> Callable[..., str]:
    signature = signature_of(function)
    template = NameTemplate(text, signature, title, "key")
    return lambda *args, **kwargs: template.fill(bind(signature, args, kwargs), [])


def _as_json(result: object, title: str) -> str:
    try:
        return json.dumps(result, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{title} returned what JSON cannot carry, so its work was rolled back: {error}. "
            "Return plain values, such as an object's id."
        ) from error
