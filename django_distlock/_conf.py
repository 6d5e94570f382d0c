"""The ``DISTLOCK`` setting, validated."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from django_distlock._support.durations import seconds

__all__: list[str] = []

DEFAULTS: dict[str, Any] = {
    "CACHE": "default",
    "URL": None,
    "OPTIONS": {},
    "DATABASE": None,
    "PREFIX": "distlock",
    "SCOPE": None,
    "TTL": 30,
    "WAIT": 10,
    "REPLICAS": 0,
}

_PLACES = ("CACHE", "URL", "DATABASE")


@dataclass(frozen=True)
class Config:
    cache: str | None  # None if another key says where locks live.
    url: str | list[str] = field(repr=False)  # These two may hold a password.
    options: dict[str, Any] = field(repr=False)
    database: str | None
    prefix: str
    scope: Callable[[], str] | None
    ttl: float
    wait: float | None
    replicas: int


class BadSetting(ImproperlyConfigured):
    """Carries what a system check says about it."""

    def __init__(self, message: str, hint: str = "", check_id: str = "") -> None:
        super().__init__(message)
        self.hint = hint
        self.check_id = check_id


@cache
def get_config() -> Config:
    try:
        return parse(getattr(settings, "DISTLOCK", {}))
    except (TypeError, ValueError) as error:
        hint = "Correct the DISTLOCK setting, or leave the key out to use its default."
        raise BadSetting(f"In the DISTLOCK setting, {error}", hint, "distlock.E001") from None


def parse(given: object) -> Config:
    if not isinstance(given, dict):
        raise TypeError(f"the value must be a dict, not a {type(given).__name__}.")
    for key in given:
        if key not in DEFAULTS:
            raise ValueError(f"{key!r} is unknown. The keys are {', '.join(DEFAULTS)}.")
    place, *others = [key for key in _PLACES if key in given] or ["CACHE"]
    if others:
        raise ValueError(f"{place} and {others[0]} both say where locks live. Keep one of them.")
    values = DEFAULTS | given
    alias, options, prefix = values["CACHE"], values["OPTIONS"], values["PREFIX"]
    wait, replicas = values["WAIT"], values["REPLICAS"]
    if not isinstance(alias, str):
        raise TypeError(f"CACHE must be an alias in CACHES, not {alias!r}.")
    if place == "DATABASE" and not isinstance(values[place], str):
        raise TypeError(f"DATABASE must be an alias in DATABASES, not {values[place]!r}.")
    if not isinstance(options, dict):
        raise TypeError("OPTIONS must be a dict of django-redis's options.")
    if options and place != "URL":
        raise ValueError("OPTIONS go with URL. An alias has OPTIONS of its own.")
    # A brace would change the Cluster hash tag, and a space would split a stored record.
    if not isinstance(prefix, str) or not re.fullmatch(r"[^\s{}\0]{1,200}", prefix):
        raise ValueError(
            f"PREFIX must be 1 to 200 characters without spaces or braces, not {prefix!r}."
        )
    if type(replicas) is not int or replicas < 0:
        raise ValueError(f"REPLICAS must be a whole number from 0, not {replicas!r}.")
    if replicas and place == "DATABASE":
        raise ValueError("REPLICAS counts Redis's replicas, so it does not go with DATABASE.")
    return Config(
        cache=alias if place == "CACHE" else None,
        url=_url(values["URL"]) if place == "URL" else "",
        options=options,
        database=values["DATABASE"],
        prefix=prefix,
        scope=_scope_function(values["SCOPE"]),
        ttl=seconds("TTL", values["TTL"]),
        wait=None if wait is None else seconds("WAIT", wait, minimum=0),
        replicas=replicas,
    )


def _url(value: Any) -> str | list[str]:
    urls = list(value) if isinstance(value, (list, tuple)) else [value]
    if not (urls and all(url and isinstance(url, str) for url in urls)):
        raise ValueError('URL must be a URL such as "redis://host:6379/1", or a list of them.')
    return value if isinstance(value, str) else urls


def _scope_function(value: Any) -> Callable[[], str] | None:
    try:
        function = import_string(value) if isinstance(value, str) else value
    except ImportError as error:
        raise ValueError(f"SCOPE cannot be imported: {error}.") from None
    if function is None or callable(function):
        return function  # type: ignore[no-any-return]
    raise TypeError(f"SCOPE must be the dotted path of a function, not {value!r}.")


@receiver(setting_changed)
def _forget_config(*, setting: str, **kwargs: object) -> None:
    if setting == "DISTLOCK":
        get_config.cache_clear()
