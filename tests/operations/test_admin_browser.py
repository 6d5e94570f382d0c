import asyncio

import pytest
from django.contrib.sessions.models import Session

from django_distlock import distlock, held_locks
from tests.operations.helpers import AWKWARD_NAMES
from tests.operations.live_site import live_site
from tests.support.browser import expect
from tests.support.holders import hold, wait_for_waiters

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

LIST = "/custom/django_distlock/heldlock/"
COUNT_REQUESTS = """
    window.requests = 0;
    const original = fetch;
    window.fetch = (...args) => (requests++, original(...args));
"""


@pytest.fixture
def page(browser, database, redis, staff):
    session = staff("force_release").cookies["sessionid"].value
    errors = []
    with live_site() as url, browser.new_page(base_url=url) as page:
        page.context.add_cookies([{"name": "sessionid", "value": session, "url": url}])
        page.add_init_script(COUNT_REQUESTS)
        page.on("pageerror", errors.append)
        yield page
    assert errors == []


def names(page):
    return page.locator("#result_list .distlock-name")


def checkbox(page, name):
    return page.get_by_label(f"Select {name}", exact=True)


def wait_for_refreshes(page):
    page.wait_for_function("(goal) => requests >= goal", arg=page.evaluate("requests") + 2)


def test_the_list_follows_the_locks_and_keeps_the_selection(page, take):
    take("kept")
    moved = take("moved")
    page.goto(f"{LIST}?o=name")
    expect(page.get_by_role("button", name="Force-release selected")).to_be_disabled()
    page.get_by_label("Select all").check()
    checkbox(page, "kept").focus()

    moved.release()
    take("moved", "added")

    expect(names(page)).to_have_text(["added", "kept", "moved"])
    expect(checkbox(page, "kept")).to_be_checked()
    expect(checkbox(page, "kept")).to_be_focused()
    expect(checkbox(page, "moved")).not_to_be_checked()
    page.get_by_role("button", name="Force-release selected (1)").click()
    expect(names(page)).to_have_text(["kept"])


def test_pausing_stops_the_refresh_until_it_is_resumed(page, take):
    page.clock.install()
    page.goto(LIST)
    page.get_by_role("button", name="Pause").click()
    page.reload()
    expect(page.get_by_role("status")).to_have_text("Paused", use_inner_text=True)
    take("report")
    page.clock.run_for(1000)
    assert page.evaluate("requests") == 0
    expect(page.get_by_text("No lock is held.")).to_be_visible()
    page.get_by_role("button", name="Resume").click()
    expect(names(page)).to_have_text(["report"])


def test_a_refresh_spares_typing_and_selected_text(page, take):
    take("report")
    page.goto(LIST)
    page.locator("#searchbar").fill("half typed")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.distlock-name'))")
    wait_for_refreshes(page)
    assert page.evaluate("getSelection().toString()") == "report"
    expect(page.locator("#searchbar")).to_have_value("half typed")


def test_the_page_says_when_it_is_out_of_date(page, take, settings):
    take("report")
    page.goto(LIST)
    caches = settings.CACHES
    settings.CACHES = {"default": caches["default"] | {"LOCATION": "unix:///nonexistent"}}
    expect(page.get_by_text("Redis is unreachable")).to_be_visible()
    settings.CACHES = caches
    expect(names(page)).to_have_text(["report"])

    Session.objects.all().delete()
    expect(page.get_by_text("Out of date")).to_be_visible()
    expect(names(page)).to_have_text(["report"])


def test_releasing_from_the_detail_hands_the_lock_to_the_waiter(page, take, spawn):
    take("report", ttl=600)
    page.goto(LIST)
    page.get_by_role("link", name="report").click()
    waiter = spawn(hold, "report", wait=None)
    wait_for_waiters("report", 1)
    expect(page.locator("#distlock-queue")).to_contain_text(f"pid {waiter.pid}")
    page.get_by_role("link", name="Force-release").click()
    page.get_by_label("Reason").fill("hung")
    page.get_by_role("button", name="Yes, force-release").click()
    expect(page.locator(".messagelist")).to_contain_text("Force-released 1 holder")
    expect(page.locator("#result_list")).to_contain_text(f"pid {waiter.pid}")


def test_any_name_survives_the_forms_of_a_browser(page, take):
    take(list(AWKWARD_NAMES))
    page.goto(LIST)
    page.get_by_label("Select all").check()
    page.get_by_role("button", name="Force-release selected").click()
    expect(page.get_by_text("Are you sure?")).to_be_visible()
    assert sorted(names(page).all_text_contents()) == sorted(AWKWARD_NAMES.values())
    page.get_by_role("button", name="Yes, force-release").click()
    expect(page.get_by_text("No lock is held.")).to_be_visible()
    assert held_locks() == []


def test_the_browser_leaves_no_event_loop_in_this_thread(page):
    page.goto(LIST)
    with distlock("report"):
        assert held_locks()[0].thread == "MainThread"
    assert asyncio.run(asyncio.sleep(0, "ran")) == "ran"
