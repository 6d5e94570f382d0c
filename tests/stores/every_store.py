"""A plugin that runs the lock's tests on the database store as well as on Redis.

A test that asks for a Redis of its own, or for a way into it, does so only if it is marked
`every_store`. So does one outside the lock's folders.
"""

import inspect
import uuid
from contextlib import ExitStack, closing

import pytest
from django.db import connection

from django_distlock import held_locks
from django_distlock._conf import get_config
from django_distlock._stores import open_store
from tests.support.databases import use_database

OF_THE_LOCK = (
    "tests.locks.",
    "tests.transactions.",
    *(f"tests.operations.test_{name}" for name in ("deadlocks", "run", "signals", "stacks")),
)
CHOOSE_THEIR_STORE = {"redis", "proxy", "start", "clock"}  # The clock's store is in memory.


def pytest_generate_tests(metafunc):
    is_general = not CHOOSE_THEIR_STORE & inspect.signature(metafunc.function).parameters.keys()
    is_derived = is_general and metafunc.module.__name__.startswith(OF_THE_LOCK)
    if is_derived or metafunc.definition.get_closest_marker("every_store"):
        metafunc.parametrize("redis", ["redis", "database-store"], indirect=True)


def pytest_collection_modifyitems(items):
    """Where a test runs on each database, one of them will do for the store."""

    def is_repeat(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if params.get("redis") != "database-store" or item.get_closest_marker("every_store"):
            return False
        is_narrowed = any("database" in mark.args[0] for mark in item.iter_markers("parametrize"))
        return params.get("database", "postgresql") != "postgresql" and not is_narrowed

    items[:] = [item for item in items if not is_repeat(item)]


class DatabaseStore:
    """Stands in for the `redis` fixture's server."""

    def wipe(self):
        with closing(open_store(get_config())) as store:
            store._table.execute("DELETE FROM django_distlock_lockrow", [], 5)

    def listeners(self):
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")
            return cursor.fetchone()[0]

    def leftovers(self):
        return held_locks()


@pytest.fixture
def database_store(request, database_server, django_db_blocker, settings):
    """Locks in the test's own database, or else in PostgreSQL."""
    with ExitStack() as stack:
        if own := {"database", "db"} & set(request.fixturenames):
            request.getfixturevalue(min(own))
        else:
            stack.enter_context(django_db_blocker.unblock())
            stack.enter_context(use_database(database_server("postgresql").settings))
        settings.DISTLOCK = {"DATABASE": "default", "PREFIX": uuid.uuid4().hex}
        yield DatabaseStore()
        settings.DISTLOCK = {}
