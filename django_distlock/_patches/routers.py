"""Django's router: inside a block that protects rows, they are read where they are written."""

from collections.abc import Callable
from functools import cache
from typing import Any

from django.db import router

from django_distlock._patches.wrapping import wrap
from django_distlock._support.fresh_reads import fresh_databases


@cache
def install() -> None:
    wrap("django.db:router.db_for_read", _db_for_read)


def _db_for_read(db_for_read: Callable[..., str], /, model: Any, **hints: Any) -> str:
    if (fresh := fresh_databases()) and (primary := router.db_for_write(model, **hints)) in fresh:
        return str(primary)
    return db_for_read(model, **hints)
