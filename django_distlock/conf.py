"""The ``DISTLOCK`` setting, validated."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from django_distlock.durations import seconds

DEFAULTS: dict[str, Any] = {
    "CACHE": "default",
    "PREFIX": "distlock",
    "TTL": 30,
    "WAIT": 10,
    "REPLICAS": 0,
}


@dataclass(frozen=True)
class Config:
    cache: str
    prefix: str
    ttl: float
    wait: float | None
    replicas: int


@cache
def get_config() -> Config:
    try:
        return _parse(getattr(settings, "DISTLOCK", {}))
    except (TypeError, ValueError) as error:
        raise ImproperlyConfigured(f"In the DISTLOCK setting, {error}") from None


def _parse(given: object) -> Config:
    if not isinstance(given, dict):
        raise TypeError(f"the value must be a dict, not {given!r}.")
    for key in given:
        if key not in DEFAULTS:
            raise ValueError(f"{key!r} is unknown. The keys are {', '.join(DEFAULTS)}.")
    alias, prefix, ttl, wait, replicas = (DEFAULTS | given).values()
    if not isinstance(alias, str):
        raise TypeError(f"CACHE must be an alias in CACHES, not {alias!r}.")
    # A brace would change the Cluster hash tag, and a space would split a stored record.
    if not isinstance(prefix, str) or not re.fullmatch(r"[^\s{}\0]{1,200}", prefix):
        raise ValueError(
            f"PREFIX must be 1 to 200 characters without spaces or braces, not {prefix!r}."
        )
    if type(replicas) is not int or replicas < 0:
        raise ValueError(f"REPLICAS must be a whole number from 0, not {replicas!r}.")
    return Config(
        cache=alias,
        prefix=prefix,
        ttl=seconds("TTL", ttl),
        wait=None if wait is None else seconds("WAIT", wait, minimum=0),
        replicas=replicas,
    )


@receiver(setting_changed)
def _forget_config(*, setting: str, **kwargs: object) -> None:
    if setting == "DISTLOCK":
        get_config.cache_clear()
