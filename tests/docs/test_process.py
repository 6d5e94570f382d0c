"""The page on what the app does to a process leaves nothing out."""

import re
import subprocess
import sys

import pytest
from django.apps import apps
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_distlock import distlock
from django_distlock.once import once
from tests.docs.examples import DOCS
from tests.project.models import Account

PAGE = (DOCS / "process.md").read_text()
SOURCE = DOCS.parent / "django_distlock"

START_UP = """
import socket, threading, django
from django.conf import settings
socket.socket.connect = None
settings.configure(
    INSTALLED_APPS=["django_distlock"], DISTLOCK={"URL": "unix:///nonexistent"}
)
django.setup()
print(threading.active_count())
"""


def first_column(section):
    text = PAGE.partition(f"## {section}\n")[2].partition("\n## ")[0]
    return set(re.findall(r"^\| `(\w+)` \|", text.partition("|---")[2], re.MULTILINE))


def test_it_lists_every_thread():
    code = "".join(file.read_text() for file in SOURCE.rglob("*.py"))
    threads = set(re.findall(r"class (\w+)\((?:Daemon|Timer)\)", code)) - {"Timer"}
    assert first_column("Threads") == {name.lower() for name in threads}


def test_it_lists_every_table():
    models = apps.get_app_config("django_distlock").get_models()
    tables = {model._meta.db_table for model in models if model._meta.managed}
    assert {f"django_distlock_{name}" for name in first_column("Tables")} == tables


def test_it_names_every_patched_library():
    libraries = {file.stem for file in SOURCE.glob("_patches/[a-z]*.py")} - {"wrapping"}
    patches = PAGE.partition("## Threads")[0].lower()
    assert [name for name in libraries if name not in patches] == []


@pytest.mark.slow
def test_start_up_connects_nowhere_and_starts_no_thread():
    assert subprocess.check_output([sys.executable, "-c", START_UP], text=True) == "1\n"


def queries_of(function):
    with CaptureQueriesContext(connection) as queries:
        function()
    return sum(not query["sql"].startswith(("BEGIN", "COMMIT")) for query in queries)


def test_the_added_queries(database, redis):
    def block(*names, **options):
        return queries_of(distlock(*names, **options)(lambda: None))

    def refresh():
        with distlock(*accounts, refresh=True):
            pass

    accounts = [Account.objects.create() for _ in range(2)]
    fence = 2 if connection.vendor == "postgresql" else 3
    work = once("key")(lambda: None)
    counts = [block("a"), block("a", "b", atomic=True), queries_of(refresh)]
    assert [*counts, queries_of(work) - fence, queries_of(work)] == [0, 2 * fence, 2, 3, 1]
