"""The pages on the lock itself."""

from unittest.mock import AsyncMock, Mock

import pytest
from celery import Celery
from django.contrib.auth.models import User

from django_distlock import LockBusy, distlock, held_locks
from tests.docs.examples import run_examples
from tests.project.models import Account

pytestmark = [
    pytest.mark.usefixtures("redis", "database"),
    pytest.mark.parametrize("database", ["sqlite"], indirect=True),
]


def test_locks():
    seen = []

    def work(*args, **kwargs):
        seen.extend((held.name, held.kind) for held in held_locks())
        return "done"

    jobs = ["build_report", "sync", "upload", "read_catalogue", "call_supplier", "fetch_token"]
    page = run_examples(
        "locks.md",
        **dict.fromkeys(jobs, work),
        **dict.fromkeys(["order", "source", "target"], Account(pk=7)),
        fetch_feed=AsyncMock(side_effect=work),
        batches=[1],
        Order=Account,
        Seat=Mock(**{"objects.filter.return_value": [Account(pk=1)]}),
    )
    assert seen == [
        *((name, "exclusive") for name in ("report", "sync", "export")),
        ("catalogue", "shared"),
        ("supplier-api", "counted"),
        ("feed", "exclusive"),
        ("cache:default:supplier-token", "exclusive"),
    ]
    assert page["token"] == "done"
    lease = distlock(Account(pk=7)).acquire()
    assert page["ship"](7) == "busy"
    lease.release()


def test_views(rf):
    request, work = rf.post("/"), Mock()
    request.user = User(pk=3)
    page = run_examples("views.md", place_order=work, place_bid=work)
    assert page["checkout"](request).status_code == page["bid"](request, 1).status_code == 200
    lease = distlock("cart:3").acquire()
    with pytest.raises(LockBusy):
        page["checkout"](request)
    lease.release()
    assert work.call_count == 2


def test_leases():
    app = Celery(fixups=[], set_as_current=False)
    app.conf.task_always_eager = True
    mail, load = Mock(), Mock(side_effect=[None, ConnectionError, None])
    page = run_examples(
        "leases.md", shared_task=app.task, mail_everyone=mail, load_rows=load, print_labels=Mock()
    )
    page["start_import"]()
    page["finish_import_patiently"].delay(distlock("import").acquire().detach()).get()
    assert (load.call_count, held_locks()) == (3, [])
    page["send_digest"]()
    page["send_digest"]()
    assert mail.call_count == 1


def test_transactions():
    account, other = Account.objects.create(), Account.objects.create()
    page = run_examples("transactions.md", account=account, DATABASES={"default": {}})
    page["transfer_patiently"](account, other, 3)
    assert [each.balance for each in Account.objects.order_by("pk")] == [7, 3]


def test_guarantees():
    run_examples("guarantees.md", account=Account.objects.create())
    assert Account.objects.get().balance == 10


def test_moving(redis):
    keys = []
    run_examples("moving.md", build_report=lambda: keys.extend(redis.client.keys("*report")))
    assert len(keys) == 2
