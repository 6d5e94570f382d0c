"""Test processes that have their own databases have their own locks."""

import shutil
from pathlib import Path

import pytest

from django_distlock import distlock
from tests.support.holders import leftovers

pytestmark = pytest.mark.slow

RUNNERS = {
    "manage.py": ["-m", "django", "test", "--parallel=2", "--noinput"],
    "xdist": ["-m", "pytest", "-n2", "-pxdist.plugin", "-ppytest_django.plugin", "--nomigrations"],
}


@pytest.mark.parametrize(
    ("runner", "kind"), [("manage.py", "memory"), ("xdist", "memory"), ("xdist", "postgresql")]
)
def test_two_processes_lock_the_same_key(site, database_server, django_db_blocker, runner, kind):
    shutil.copy(Path(__file__).with_name("users_tests.py"), site.folder / "test_rows.py")
    if kind != "memory":
        with django_db_blocker.unblock():
            database = database_server(kind).new_database()
        site.write("settings.py", f"DATABASES = {{'default': {database}}}")
    site.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # The others are slow to import.
    site.python(*RUNNERS[runner])
    assert len(list(site.folder.glob("*.inside"))) == 2


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_processes_that_share_a_database_share_their_locks(redis, database, settings, monkeypatch):
    monkeypatch.setenv("PYTEST_XDIST_WORKER", "gw1")
    monkeypatch.delitem(settings.DATABASES, "other")
    with distlock("job"):
        assert all(key.startswith("distlock:{") for key in leftovers(redis))
