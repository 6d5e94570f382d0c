import gc
import os
import sys
from contextlib import ExitStack

import hypothesis
import pytest

from tests.support.databases import create_tables, empty_tables, use_database
from tests.support.processes import Child
from tests.support.released import install_released
from tests.support.servers import DATABASE_SERVERS, NotInstalled, RedisServer

pytest_plugins = ["django_distlock.testing.plugin", "tests.selection", "tests.stores.every_store"]

# Without bytecode, each process that a test starts would compile Django anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Each test process has its own servers, and its children must use the prefix that it does.
os.environ.pop("PYTEST_XDIST_WORKER", None)

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    """On a busy machine, a garbage collection of all that is imported outlasts a test's lease."""
    gc.freeze()


def pytest_sessionfinish(session):
    """CI installs every server, so a skip there means that something went untested."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FAIL_ON_SKIP") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _starter():
    with ExitStack() as stack:

        def start(server):
            try:
                return stack.enter_context(server)
            except NotInstalled as reason:
                pytest.skip(str(reason))

        yield start


@pytest.fixture
def start():
    """Start a server for this test."""
    yield from _starter()


@pytest.fixture(scope="session")
def start_for_session():
    yield from _starter()


@pytest.fixture(scope="session")
def shared_redis(start_for_session):
    return start_for_session(RedisServer())


@pytest.fixture
def redis(request, shared_redis, settings):
    """An empty Redis behind the default cache. Start your own to stop or reconfigure it."""
    shared_redis.client.flushall()
    settings.CACHES = shared_redis.caches()
    if getattr(request, "param", None) == "database-store":
        return request.getfixturevalue("database_store")
    return shared_redis


@pytest.fixture(scope="session")
def database_server(start_for_session):
    """Look up a migrated server by name, starting it on first use."""
    servers = {}

    def get(name):
        if name not in servers:
            server = start_for_session(DATABASE_SERVERS[name]())
            with use_database(server.settings):
                create_tables()
            servers[name] = server
        return servers[name]

    return get


@pytest.fixture(params=DATABASE_SERVERS)
def database(request, database_server, django_db_blocker):
    """Each real database in turn as `default`, empty and in autocommit.

    Narrow it with `@pytest.mark.parametrize("database", ["postgresql"], indirect=True)`.
    """
    with django_db_blocker.unblock():
        server = database_server(request.param)
        # `race` takes only a database that is named as a test's.
        with use_database(server.settings | {"TEST": {"NAME": server.settings["NAME"]}}):
            empty_tables()
            yield server


@pytest.fixture
def spawn():
    """Start a `Child`, which is killed when the test ends."""
    children = []

    def start_child(function, *args, **kwargs):
        children.append(Child(function, *args, **kwargs))
        return children[-1]

    yield start_child
    for child in children:
        child.kill()


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """Each released `Version`, by its number."""
    try:
        return install_released(tmp_path_factory.mktemp("released"))
    except NotInstalled as reason:
        pytest.skip(str(reason))


@pytest.fixture(scope="session")
def browser(start_for_session):
    """Playwright's `Browser` on Chromium. Assert with `tests.support.browser.expect`."""
    from tests.support.browser import chromium  # Slow to import, and few tests need it.

    return start_for_session(chromium())
