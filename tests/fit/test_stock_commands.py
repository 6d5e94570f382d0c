"""Django's own commands visit every model, and `HeldLock` has no table."""

from io import StringIO

import pytest
from django.contrib.auth.models import Permission
from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.db import connection

from django_distlock import distlock
from django_distlock.inventory import ledger
from django_distlock.models import Fence
from tests.inventory.helpers import everything
from tests.support.databases import empty_tables, use_database

pytestmark = [pytest.mark.oldest, pytest.mark.slow]


def manage(*arguments):
    output = StringIO()
    call_command(*arguments, stdout=output)
    return output.getvalue()


@pytest.mark.parametrize("flags", [[], ["--all", "--natural-foreign", "--natural-primary"]])
def test_dump_and_load_restore_the_ledger_and_the_fence(redis, database, tmp_path, flags):
    with distlock("job", atomic=True):
        ledger.freeze("order", {ledger.restock("MUG", 5): 2})
    before, fence = everything(), list(Fence.objects.values())
    dump = str(tmp_path / "dump.xml")  # Django's JSON cuts times to milliseconds.

    manage("dumpdata", "--format=xml", "--output", dump, *flags)
    empty_tables()
    manage("loaddata", dump)

    assert (everything(), list(Fence.objects.values())) == (before, fence)
    assert ledger.deduct("order").changed
    assert ledger.audit() == []


def test_commands_that_only_look(redis, database):
    for command in (
        ["check", "--database=default"],
        ["dumpdata"],
        ["dumpdata", "django_distlock.HeldLock"],
        ["inspectdb"],
        ["makemigrations", "--check", "--dry-run"],
        ["showmigrations"],
        ["sqlflush"],
        ["sqlmigrate", "django_distlock", "0001"],
        ["sqlsequencereset", "django_distlock", "distlock_inventory"],
        ["remove_stale_contenttypes", "--noinput", "--include-stale-apps"],
    ):
        assert "django_distlock_heldlock" not in manage(*command)
    assert Permission.objects.filter(codename="force_release").exists()


@pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)
def test_flush_and_migrating_backwards(redis, database):
    with use_database(database.new_database()):
        manage("migrate")
        manage("flush", "--noinput")
        for app in ("django_distlock", "distlock_inventory"):
            manage("migrate", app, "zero")
        assert [name for name in connection.introspection.table_names() if "distlock" in name] == []
    ContentType.objects.clear_cache()
