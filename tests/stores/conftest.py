import uuid
from contextlib import closing

import pytest

from django_distlock._conf import get_config
from django_distlock._stores import open_memory_store, open_store
from tests.support.databases import empty_tables, use_database
from tests.support.servers import PgBouncer

DATABASES = ["postgresql", "pgbouncer", "mariadb", "sqlite"]


@pytest.fixture(scope="session")
def find_server(database_server, start_for_session):
    poolers = []

    def find(name):
        if name != "pgbouncer":
            return database_server(name)
        if not poolers:
            poolers.append(start_for_session(PgBouncer(database_server("postgresql"))))
        return poolers[0]

    return find


@pytest.fixture(params=DATABASES)
def place(request):
    """Where locks live. Narrow it with `@pytest.mark.parametrize("place", [...])`."""
    return request.param


@pytest.fixture
def lock_database(place, find_server, django_db_blocker, settings):
    """That database as `default`, empty, with the locks in it."""
    with django_db_blocker.unblock():
        server = find_server(place)
        with use_database(server.settings):
            empty_tables()
            settings.DISTLOCK = {"DATABASE": "default", "PREFIX": uuid.uuid4().hex}
            yield server
            settings.DISTLOCK = {}  # Closes the connections while the alias still leads there.


@pytest.fixture
def store(request, place):
    """The store in that place, empty."""
    if place != "memory":
        request.getfixturevalue("redis" if place == "redis" else "lock_database")
    with closing(open_memory_store() if place == "memory" else open_store(get_config())) as store:
        yield store


@pytest.fixture
def process():
    return uuid.uuid4().hex[:16]  # The last test's listener may not have hung up yet.
