import sys
from types import SimpleNamespace

import pytest
from celery import Celery

from django_distlock import distlock, held_locks
from django_distlock.celery import UniqueTaskMixin
from tests.docs.examples import run_examples
from tests.project.models import Account


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_the_examples(redis, database, settings, monkeypatch):
    page = run_examples(
        "tenants.md",
        SHARED_APPS=[],
        app=Celery(set_as_current=False, fixups=[]),
        build_report=lambda: [held.name for held in held_locks()],
    )
    monkeypatch.setitem(sys.modules, "myproject.tenants", SimpleNamespace(__spec__=1, **page))
    settings.DISTLOCK = {"SCOPE": "myproject.tenants.current"}
    licence = Account.objects.create(balance=5)

    with distlock("monthly-report"):
        before = page["tenant"].set("acme")
        assert page["monthly_report"]() == ["@acme/monthly-report", "monthly-report"]
        page["use_a_seat"](licence)
        page["tenant"].reset(before)

    assert Account.objects.get().balance == 4
    assert isinstance(page["receipt"], UniqueTaskMixin)
