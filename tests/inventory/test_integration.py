"""Signals, other databases, async twins, and the app as a Django app."""

import ast
import asyncio
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from asgiref.sync import async_to_sync
from django.core.management import call_command
from django.db import transaction
from django.utils import timezone

from django_distlock import inventory
from django_distlock.inventory import InvalidInput, OutOfStock, ledger, signals
from django_distlock.inventory.models import Inventory
from tests.docs.examples import run_examples
from tests.inventory.helpers import counters, only_on

pytestmark = pytest.mark.oldest


@pytest.fixture
def heard():
    events = []
    names = {getattr(signals, name): name for name in signals.__all__}

    def receiver(signal, sender, using, lines, **details):
        assert (sender, using) == (Inventory, "default")
        subject = details.get("reservation") or details.get("inventory") or details.get("target")
        events.append((names[signal], str(subject), lines, details.get("reference")))

    for signal in names:
        signal.connect(receiver)
    yield events
    for signal in names:
        signal.disconnect(receiver)


@only_on("sqlite")
def test_each_step_signals_once(database, heard):
    for _ in range(2):
        mug = ledger.restock("MUG", 3, reference="note")
        ledger.freeze("paid", {mug: 2})
        ledger.deduct("paid")
        ledger.refund("paid", {mug: 1}, reference="r")
    ledger.freeze("overdue", {mug: 2}, expires_in=0)
    ledger.freeze("cancelled", {mug: 1})
    ledger.unfreeze("cancelled")
    ledger.unfreeze("cancelled")
    assert heard == [
        ("restocked", "MUG", {mug.pk: 3}, "note"),
        ("frozen", "paid", {mug.pk: 2}, None),
        ("deducted", "paid", {mug.pk: 2}, None),
        ("refunded", "paid", {mug.pk: 1}, "r"),
        ("frozen", "overdue", {mug.pk: 2}, None),
        ("expired", "overdue", {mug.pk: 2}, None),
        ("frozen", "cancelled", {mug.pk: 1}, None),
        ("unfrozen", "cancelled", {mug.pk: 1}, None),
    ]


@only_on("sqlite")
def test_each_change_signals_once(mug, cap, heard):
    ledger.freeze("o", {mug: 3, cap: 1}, expires_in=900)
    for _ in range(2):
        ledger.amend("o", {mug: 2, cap: 1}, reference="a")
        ledger.extend("o", expires_in=None)
        ledger.deduct("o", {mug: 1}, reference="parcel")
        york = ledger.transfer("MUG", 2, source="", target="York", reference="van").target
        ledger.count({"MUG": 4, "CAP": 5}, reference="c")
    ledger.unfreeze("o")
    assert heard[1:] == [
        ("amended", "o", {mug.pk: -1}, "a"),
        ("extended", "o", {mug.pk: 2, cap.pk: 1}, None),
        ("deducted", "o", {mug.pk: 1}, "parcel"),
        ("transferred", "MUG at York", {mug.pk: -2, york.pk: 2}, "van"),
        ("counted", "None", {mug.pk: -3, cap.pk: 0}, "c"),
        ("unfrozen", "o", {mug.pk: 1, cap.pk: 1}, None),
    ]


@only_on("sqlite")
def test_signals_wait_for_the_commit(mug, heard):
    with transaction.atomic():
        ledger.freeze("rolled back", {mug: 1})
        transaction.set_rollback(True)
    with transaction.atomic():
        ledger.freeze("committed", {mug: 1})
        with pytest.raises(OutOfStock):
            ledger.freeze("refused", {mug: 10})
        assert heard == []
    assert heard == [("frozen", "committed", {mug.pk: 1}, None)]


@only_on("sqlite")
@pytest.mark.parametrize("wrap", [lambda function: function, partial])
def test_a_failing_receiver_is_logged_and_the_step_stands(mug, caplog, wrap):
    @wrap
    def receiver(**details):
        raise RuntimeError("no mail today")

    signals.frozen.connect(receiver)
    try:
        assert ledger.freeze("o", {mug: 1}).changed
    finally:
        signals.frozen.disconnect(receiver)
    assert "no mail today" in caplog.text


def live_a_life(**using):
    mug = ledger.restock("MUG", 5, **using)
    ledger.freeze("overdue", {mug: 5}, expires_in=0, **using)
    ledger.freeze("paid", {mug: 2}, **using)
    ledger.deduct("paid", **using)
    ledger.refund("paid", {mug: 1}, reference="r", **using)
    ledger.freeze("cancelled", {mug: 1}, **using)
    ledger.unfreeze("cancelled", **using)
    ledger.freeze("abandoned", {mug: 1}, expires_in=0, **using)
    assert ledger.expire(**using) == 1
    ledger.freeze("changed", {mug: 1}, **using)
    ledger.amend("changed", {mug: 2}, reference="a", **using)
    ledger.extend("changed", expires_in=900, **using)
    with pytest.raises(OutOfStock):
        ledger.count({"MUG": 1}, reference="c", **using)
    ledger.unfreeze("changed", **using)
    ledger.count({"MUG": 2}, store="York", reference="c", **using)
    ledger.transfer("MUG", 2, source="York", target="Hull", reference="van", **using)
    assert ledger.audit(**using) == []
    assert Inventory.objects.using("other").values_list("available", "used").get(store="") == (4, 1)


class PrimaryAndReplica:
    def db_for_read(self, model, **hints):
        return "default"

    def db_for_write(self, model, **hints):
        return "other"


# In these two, a query on `default` is an error.
@pytest.mark.django_db(databases=["other"])
def test_using():
    live_a_life(using="other")


@pytest.mark.django_db(databases=["other"])
def test_routers_and_no_reads_from_a_replica(settings):
    settings.DATABASE_ROUTERS = [PrimaryAndReplica()]
    live_a_life()


@pytest.mark.django_db(databases=["default", "other"])
def test_stock_from_another_database_is_refused_unless_that_is_a_replica(settings):
    ledger.restock("MUG", 1, using="other")
    copy = ledger.restock("MUG", 1)
    with pytest.raises(InvalidInput, match="from database 'default', but this step uses 'other'"):
        ledger.freeze("o", {copy: 1}, using="other")
    settings.DATABASE_ROUTERS = [PrimaryAndReplica()]
    assert ledger.freeze("o", {copy: 1}).changed


@only_on("postgresql")
def test_async_twins(database):
    @async_to_sync
    async def shop():
        mug = await ledger.arestock("MUG", 5)
        await asyncio.gather(*(ledger.afreeze(name, {mug: 1}, expires_in=0) for name in "abcd"))
        await ledger.aamend("a", {mug: 2}, reference="a")
        await ledger.aextend("a", expires_in=900)
        await ledger.adeduct("a")
        await ledger.acount({"MUG": 2}, store="York", reference="c")
        await ledger.atransfer("MUG", 2, source="York", target="", reference="van")
        await ledger.adeduct("b")
        await ledger.arefund("b")
        await ledger.aunfreeze("c")
        assert (await ledger.aexpire(), await ledger.aaudit()) == (1, [])
        return mug

    assert counters(shop()) == (5, 0, 2)


def test_the_migration_matches_the_models_without_warnings(database, settings):
    settings.DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
    call_command("makemigrations", "distlock_inventory", check=True, dry_run=True, verbosity=0)
    assert Inventory.check(databases=["default"]) == []


def test_the_app_imports_neither_the_lock_nor_redis():
    root = Path(inventory.__file__).parent
    packages = set()
    for file in root.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                packages.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level <= len(file.relative_to(root).parts)
                packages.add("" if node.level else node.module)
    foreign = {name for name in packages if not name.startswith(inventory.__name__)}
    assert "django.db" in foreign
    ours = [name for name in foreign if "distlock" in name or "redis" in name]
    assert ours == ["django_distlock._patches"]


WITHOUT_REDIS = """
import sys

sys.modules.update(dict.fromkeys(["redis", "django_redis", "valkey", "celery"]))  # Not installed.

import django
import django_distlock.inventory
from django.conf import settings
from django.core.management import call_command

settings.configure(
    INSTALLED_APPS=["django_distlock.inventory"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
)
django.setup()
call_command("migrate", verbosity=0, skip_checks=False)

from django_distlock.inventory import ledger

ledger.freeze("o", {ledger.restock("MUG", 1): 1})
print(ledger.deduct("o").state)
"""


@pytest.mark.slow
def test_the_ledger_works_without_redis_py():
    result = subprocess.run([sys.executable, "-c", WITHOUT_REDIS], capture_output=True, text=True)
    assert result.stdout == "deducted\n", result.stderr


@only_on("sqlite")
def test_the_manuals_examples(database):
    page = run_examples(
        "inventory.md",
        INSTALLED_APPS=[],
        pot=ledger.restock("POT", 1),
        order=SimpleNamespace(pk="order-7"),
        request=SimpleNamespace(user="ann"),
        counted_at=timezone.now(),
    )
    assert counters(page["mug"]) == (98, 1, 0)
    assert [counters(night) for night in page["nights"]] == [(11, 1, 0)] * 3
    assert ledger.audit() == []
