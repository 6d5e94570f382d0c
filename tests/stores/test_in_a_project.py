"""Whole programs whose locks are in their database: test runners, and gevent."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.db import connection

from tests.stores.test_database import on
from tests.support.released import ROOT

pytestmark = pytest.mark.slow

MANAGE = ["-m", "django", "test", "--noinput"]
PYTEST = ["-m", "pytest", "-ppytest_django.plugin", "-Werror::pytest.PytestWarning"]

UNDER_GEVENT = """
from gevent import monkey
monkey.patch_all()
import django, gevent
django.setup()
from django_distlock import distlock

total = 0

def add():
    global total
    with distlock("total", wait=None):
        seen = total
        gevent.sleep(0.001)
        total = seen + 1

with distlock("long", ttl=1.5) as lease:
    gevent.joinall([gevent.spawn(add) for _ in range(20)], raise_error=True)
    gevent.sleep(1.6)
print(total, lease.lost)
"""


@pytest.fixture
def python(lock_database, tmp_path):
    """Runs a program in a project that could not even import redis-py. Returns its output."""
    lines = [
        "import sys",
        "sys.modules['redis'] = None",
        "from tests.project.settings import *",
        "del CACHES",
        f"DATABASES = {{'default': {lock_database.settings}}}",
        "DATABASES['default']['TEST'] = {'MIGRATE': False}",  # tests.project has no migrations.
        "DISTLOCK = {'DATABASE': 'default'}",
    ]
    (tmp_path / "settings.py").write_text("\n".join(lines))
    variables = {
        "DJANGO_SETTINGS_MODULE": "settings",
        "PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # The others are slow to import.
    }

    def run(*arguments):
        command, environment = [sys.executable, *arguments], os.environ | variables
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize(
    ("place", "runner"),
    [
        pytest.param("postgresql", MANAGE, id="postgresql"),
        pytest.param("postgresql", PYTEST, id="postgresql-pytest"),
        pytest.param("postgresql", [*MANAGE, "--parallel=2"], id="postgresql-parallel"),
        pytest.param("mariadb", MANAGE, id="mariadb"),
        pytest.param("sqlite", PYTEST, id="sqlite-pytest"),
    ],
)
def test_a_users_tests_pass_and_their_database_is_dropped(python, tmp_path, place, runner):
    shutil.copy(Path(__file__).with_name("users_tests.py"), tmp_path / "test_locks.py")
    assert ("4 passed" if runner is PYTEST else "Ran 4 tests") in python(*runner)
    catalogues = {"postgresql": "SELECT datname FROM pg_database", "mariadb": "SHOW DATABASES"}
    if place in catalogues:
        with connection.cursor() as cursor:
            cursor.execute(catalogues[place])
            assert f"test_{connection.settings_dict['NAME']}" not in str(cursor.fetchall())


@on("postgresql", "mariadb")
def test_several_processes_guard_a_projects_first_migration(python, lock_database, tmp_path):
    with (tmp_path / "settings.py").open("a") as settings:
        print(f"\nDATABASES = {{'default': {lock_database.new_database()}}}", file=settings)
        print("del ROOT_URLCONF", file=settings)
        print("INSTALLED_APPS = ['django.contrib.sessions', 'django_distlock']", file=settings)
    guarded = ["distlock", "run", "migrate", "--wait=inf", "--", sys.executable, "-m", "django"]
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(python, "-m", "django", *guarded, "migrate") for _ in range(3)]
    assert sorted("Applying sessions.0001" in run.result() for run in runs) == [False, False, True]


@on("postgresql", "mariadb", "sqlite")
def test_greenlets_exclude_each_other_and_are_renewed(python):
    assert python("-c", UNDER_GEVENT) == "20 False\n"
