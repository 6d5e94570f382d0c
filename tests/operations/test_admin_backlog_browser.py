"""An operator in Chromium, on PostgreSQL, with a prefork worker."""

import re

import pytest
from django.contrib.admin.models import LogEntry

from django_distlock import held_locks
from django_distlock.celery._sweep import turn_of
from django_distlock.celery._waker import flag
from tests.operations.browsing import expect_a_fit, open_page, search
from tests.support.browser import expect
from tests.support.waiting import wait_until

pytestmark = pytest.mark.parametrize("deployment", ["postgresql+redis"], indirect=True)

LOCKS = "/custom/django_distlock/heldlock/"
CALLS = "/custom/django_distlock/waitingcall/"


@pytest.fixture
def page(browser, deployment, staff):
    with open_page(browser, staff("force_release", "cancel_waitingcall")) as page:
        yield page


def calls(page):
    return page.locator("#result_list .distlock-call")


def expect_reports(page, reports):
    expect(calls(page)).to_have_text([f"export('red', {report})" for report in reports])


def confirm(page, news):
    page.get_by_role("button", name="Yes, cancel").dblclick()
    expect(page.locator(".messagelist li")).to_have_text([re.compile(news)])


def test_one_several_and_all_that_match_are_cancelled_and_the_rest_run(page, backlog):
    results = backlog.fill(30)
    page.goto(LOCKS)
    page.locator("#result_list").get_by_role("link", name="30 calls wait").click()
    expect_reports(page, range(1, 31))

    search(page, "'red', 17")
    expect(page.locator(".distlock-place")).to_have_text(["17"])
    page.get_by_role("link", name="Cancel export").click()
    page.get_by_label("Reason").fill("a bad one")
    confirm(page, "Cancelled 1 call")
    assert results[17].state == "REVOKED"

    page.get_by_role("link", name="Show all").click()
    page.get_by_label("Select export('red', 1)").check()
    search(page, results[5].id)
    page.get_by_label("Select all").check()
    page.get_by_role("button", name="Cancel selected (2)").click()
    expect_reports(page, [1, 5])
    confirm(page, "Cancelled 2 calls")
    expect(page.locator("#distlock-absent")).to_be_hidden()
    page.go_back()
    expect(page.locator(".messagelist")).to_contain_text("Already cancelled")

    search(page, "'red', 2")
    page.get_by_role("link", name="Cancel all that match").click()
    expect(page.get_by_text("These 11 calls will never run")).to_be_visible()
    late = backlog.export.delay("red", 200)
    confirm(page, "Cancelled 11 calls")
    expect_reports(page, [200])

    again = backlog.export.delay("red", 17)  # Its claim went with it.
    assert again.id != results[17].id
    page.goto(CALLS)
    expect(calls(page).last).to_have_text("export('red', 17)")
    backlog.finish(again)
    assert late.state == "SUCCESS"
    assert backlog.started() == [0, 3, 4, *range(6, 17), 18, 19, 30, 200, 17]
    expect(page.get_by_text("No call is waiting.")).to_be_visible()
    page.get_by_role("link", name="Past cancellations").click()
    search(page, "a bad one")
    expect(page.locator("#distlock-history tbody tr")).to_contain_text([results[17].id])
    assert LogEntry.objects.count() == 14


def test_the_calls_are_seen_with_the_worker_dead_and_redis_wiped_or_down(
    page, backlog, redis, settings
):
    results = backlog.fill(3)
    page.goto(LOCKS)
    page.get_by_role("link", name="With a place in its limit").click()
    backlog.worker.kill()
    redis.client.flushall()
    expect(page.get_by_text("Nobody holds this lock.")).to_be_visible()
    expect(page.get_by_text("Nobody is waiting.")).to_have_count(0)

    settings.CACHES = redis.caches("unix:///nonexistent")
    expect(page.get_by_text("The locks cannot be read.")).to_be_visible()
    page.get_by_role("link", name="3 calls wait").click()
    expect_reports(page, [1, 2, 3])
    page.get_by_role("link", name="Cancel export('red', 2)").click()
    confirm(page, "Cancelled 1 call")
    expect_reports(page, [1, 3])
    assert results[2].state == "REVOKED"


def test_a_run_and_its_place_are_one_row_whose_release_starts_the_next_call(page, backlog):
    backlog.fill(2)
    flag([turn_of(["export"])], 600)  # No sweep may do it in the admin's place.
    page.goto(LOCKS)
    search(page, "running")
    expect_reports(page, [0])
    expect(page.locator("#result_list")).to_contain_text("2 calls wait")
    page.get_by_label("Select all").check()
    page.get_by_role("button", name="Force-release selected (1)").click()
    expect(page.get_by_text("The next call starts beside it")).to_be_visible()
    page.get_by_role("button", name="Yes, force-release").click()
    expect(page.locator(".messagelist")).to_contain_text("Force-released 1 holder")

    wait_until(lambda: backlog.started() == [0, 1])
    expect_reports(page, [1])
    assert not [held for held in held_locks() if held.call == "('red', 0)"]
    page.get_by_role("link", name="With a place in its limit").click()
    expect(page.locator("#distlock-history tbody tr")).to_contain_text(["and its place in"])

    backlog.export.delay("y" * 300, 3)
    page.goto(CALLS)
    expect(calls(page)).to_have_count(2)
    expect_a_fit(page)
    page.get_by_role("link", name="Cancel all").click()
    expect(page.get_by_label("Reason")).to_be_visible()
    expect_a_fit(page)
