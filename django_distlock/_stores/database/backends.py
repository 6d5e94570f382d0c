"""Connects as an alias does, with its credentials, TLS and role, but outside any pool.

Holders may have all of a pool, and must still be renewed. And what the store sets on a connection
must never reach the application.
"""

import sys
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

from django.db import connections
from django.db.utils import load_backend

_CONNECT_TIMEOUT = 5


def connect(alias: str) -> Any:
    """The driver's own connection, in autocommit, with no tracer's proxy around it."""
    backend = _unpooled_backend(alias)
    tracing = sys.modules.get("opentelemetry.instrumentation.utils")
    with getattr(tracing, "suppress_instrumentation", nullcontext)():
        backend.ensure_connection()
    driver = backend.connection
    if hasattr(driver, "dbapi_connection"):  # Another backend on SQLAlchemy's pool.
        driver.detach()
        driver = driver.dbapi_connection
    return getattr(driver, "__wrapped__", driver)


def _unpooled_backend(alias: str) -> Any:
    settings = connections.settings[alias]
    kind = load_backend(settings["ENGINE"]).DatabaseWrapper
    options = {"connect_timeout": _CONNECT_TIMEOUT} | settings["OPTIONS"]
    pool = options.pop("pool", None)
    for option in ("server_side_binding", "cursor_factory"):
        options.pop(option, None)  # So that a statement is one message. See prepared.py.
    if kind.Database.__name__ == "mysql.connector":
        options = {key: value for key, value in options.items() if not key.startswith("pool_")}
        options |= {"use_pure": True, "raise_on_warnings": False}  # Its C half hides the socket.
    backend = kind(settings | {"OPTIONS": options, "AUTOCOMMIT": True}, alias)
    if isinstance(pool, dict):
        backend.Database = _connecting_like(pool, backend.Database)
    if hasattr(backend, "_get_new_connection"):  # django-db-connection-pool
        backend.get_new_connection = backend._get_new_connection
        stock = load_backend(f"django.db.backends.{backend.vendor}").DatabaseWrapper
        backend._set_autocommit = partial(stock._set_autocommit, backend)
    return backend


def _connecting_like(pool: dict[str, Any], psycopg: Any) -> Any:
    """These two options of psycopg's pool are where a project fetches a rotating password."""
    conninfo = pool.get("conninfo", "")
    kind = pool.get("connection_class", psycopg.Connection)
    connect = partial(kind.connect, conninfo() if callable(conninfo) else conninfo)
    return SimpleNamespace(**vars(psycopg) | {"connect": connect})
