"""django-cachalot answers no read under a lock.

It invalidates after a commit, and so after the lock is freed. And a reader that holds no lock
can put an old row back into its cache.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from django_distlock._patches.wrapping import wrap
from django_distlock._support.fresh_reads import bypasses_caches


@cache
def install() -> None:
    wrap("cachalot.monkey_patch:_get_table_cache_keys", _table_keys)


def _table_keys(table_keys: Callable[..., Any], compiler: Any) -> Any:
    if bypasses_caches(compiler.query.model):
        raise import_module("cachalot.monkey_patch").UncachableQuery
    return table_keys(compiler)
