"""A plugin that runs the tests marked `every_store` on the database store as well."""

import uuid
from contextlib import ExitStack

import pytest

from tests.support.databases import use_database


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("every_store"):
        metafunc.parametrize("redis", ["redis", "database-store"], indirect=True)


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
        yield
        settings.DISTLOCK = {}
