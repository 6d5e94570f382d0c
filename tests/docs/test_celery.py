"""The tasks are sent to a broker in memory. `tests/tasks` runs such tasks on real workers."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from celery import Celery

from django_distlock import LockBusy, held_locks
from tests.docs.examples import run_examples


@pytest.fixture(autouse=True)
def private_app(redis, monkeypatch):
    """A really shared task would turn up in every other test's app."""
    with Celery(broker="memory://", set_as_current=False, fixups=[]) as app:
        monkeypatch.setattr("celery.shared_task", partial(app.task, shared=False, lazy=False))
        yield


def test_unique_tasks():
    page = run_examples("celery.md")
    assert page["start_import"](1) == "Started."
    assert page["start_import"](1).startswith("Already under way, as ")
    assert [page["reindex"].delay(1).duplicate for _ in range(2)] == [False, True]
    invite = page["invite"]
    assert invite.delay("Ann@example.com").id == invite.delay(address="ann@example.com").id


def test_limits(monkeypatch):
    page = run_examples("limits.md", PAYING_TEAMS={"gold"})
    assert (len(held_locks()), page["export"].delay("red", 7).duplicate) == (501, True)

    def export_a_pdf_meanwhile(team_id, report_id):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(page["export_pdf"], team_id, report_id).exception()

    monkeypatch.setattr(page["export_csv"], "run", export_a_pdf_meanwhile)
    assert page["export_csv"]("gold", 1) is None
    assert isinstance(page["export_csv"]("red", 1), LockBusy)


@pytest.mark.django_db
def test_pacing():
    pushes = []
    run_examples("pacing.md", push_prices=lambda: pushes.append(1))
    assert (pushes, {held.rate for held in held_locks()}) == ([1, 1], {"10/s", "100/m"})
