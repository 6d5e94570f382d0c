"""A plugin that derives a test's markers from its fixtures and parameters."""

import pytest

SERVERS = ("postgresql", "pgbouncer", "mariadb", "database-store")
SLOW_FIXTURES = {"browser", "demo", "project", "released", "runs", "track"}
OLDEST_FIXTURES = {"runs"}  # Those of a Celery worker.

# Each is costly, so one process builds it and runs all of its tests. The first match counts.
GROUPED_FIXTURES = ("demo", "project", "browser", "shared_cluster", "track")


@pytest.hookimpl(tryfirst=True)  # Before `-m` and xdist read the markers.
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = set(item.fixturenames)
        if fixtures & SLOW_FIXTURES or _needs_a_database_server(item):
            item.add_marker("slow")
        if fixtures & OLDEST_FIXTURES:
            item.add_marker("oldest")
        group = next((name for name in GROUPED_FIXTURES if name in fixtures), None)
        if group and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(group))


def _needs_a_database_server(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    words = [value for value in values if isinstance(value, str)]
    if any(word.startswith(SERVERS) for word in words):
        return True
    # With no parameter to say otherwise, it asks for a server by name.
    on_sqlite = any(word.startswith("sqlite") for word in words)
    return "database_server" in item.fixturenames and not on_sqlite
