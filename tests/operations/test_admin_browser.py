import asyncio
import re

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.sessions.models import Session

from django_distlock import distlock, held_locks
from tests.operations.browsing import expect_a_fit, open_page, search
from tests.operations.helpers import AWKWARD_NAMES
from tests.support.browser import expect
from tests.support.holders import hold, wait_for_waiters

# For what happens in the browser alone.
one_deployment = pytest.mark.parametrize("deployment", ["sqlite+redis"], indirect=True)

LIST = "/custom/django_distlock/heldlock/"
COUNT_REQUESTS = """
    window.requests = 0;
    const original = fetch;
    window.fetch = (...args) => (requests++, original(...args));
"""
CLICK_TWICE = "(button) => { button.click(); setTimeout(() => button.click(), 1); }"


@pytest.fixture
def page(browser, deployment, staff):
    with open_page(browser, staff("force_release")) as page:
        page.add_init_script(COUNT_REQUESTS)
        yield page


def names(page):
    return page.locator("#result_list .distlock-name")


def checkbox(page, name):
    return page.get_by_label(f"Select {name}", exact=True)


def expect_status(page, text):
    expect(page.get_by_role("status")).to_contain_text(text, use_inner_text=True)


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
    expect(page.locator("#distlock-absent bdi")).to_have_text("moved")
    page.get_by_role("button", name="Deselect them").click()
    expect(page.locator("#distlock-absent")).to_be_hidden()
    page.get_by_role("button", name="Force-release selected (1)").click()
    expect(names(page)).to_have_text(["kept"])


@one_deployment
def test_a_tick_follows_its_holder_to_another_page(page, take, settings):
    settings.DATA_UPLOAD_MAX_NUMBER_FIELDS = 5
    take("x", "y")
    freed = take("z")
    page.goto(f"{LIST}?o=name")
    page.get_by_label("Select all").check()
    take("a", "b", "c")
    freed.release()
    expect(page.locator("#distlock-absent bdi")).to_have_text("x, y, z")
    page.get_by_role("button", name="Force-release selected (3)").click()
    expect(names(page)).to_have_text(["x", "y"])
    expect(page.locator(".messagelist")).to_contain_text("nothing to release: “z”")


@one_deployment
def test_ticks_and_the_reason_outlast_a_sort_an_outage_and_back(page, take, settings, redis):
    settings.DATA_UPLOAD_MAX_NUMBER_FIELDS = 4
    take("a", "b", "c")
    page.goto(f"{LIST}?o=name")
    checkbox(page, "a").check()
    page.get_by_role("link", name="2", exact=True).click()
    checkbox(page, "c").check()
    page.get_by_role("link", name="Name").click()
    expect(names(page)).to_have_text(["c", "b"])
    page.get_by_role("button", name="Force-release selected (2)").click()
    page.get_by_label("Reason").fill("hung")

    settings.CACHES = redis.caches("unix:///nonexistent")
    page.get_by_role("button", name="Yes, force-release").click()
    expect(page.locator(".messagelist")).to_contain_text("Redis is unreachable")
    expect(page.get_by_label("Reason")).to_have_value("hung")
    settings.CACHES = redis.caches()
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".messagelist")).to_contain_text("Force-released 2 holders")
    expect(page.get_by_role("button", name="Force-release selected")).to_be_disabled()
    assert [entry.change_message[-4:] for entry in LogEntry.objects.all()] == ["hung"] * 2

    page.go_back()
    expect(page.locator(".messagelist")).to_contain_text("Already free")
    expect(names(page)).to_have_text(["b"])


@one_deployment
def test_a_long_call_gets_the_widest_column(page, export):
    export.delay("a long argument " * 8)
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(LIST)
    width = "document.querySelector('{}').getBoundingClientRect().width".format
    assert page.evaluate(f"{width('.distlock-call')} / {width('#result_list')}") > 0.3


@one_deployment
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


@one_deployment
def test_a_refresh_spares_typing_and_selected_text(page, take):
    take("report")
    page.goto(LIST)
    page.locator("#distlock-query").fill("half typed")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.distlock-name'))")
    wait_for_refreshes(page)
    assert page.evaluate("getSelection().toString()") == "report"
    expect(page.locator("#distlock-query")).to_have_value("half typed")
    expect_status(page, "Paused while text is selected")
    page.evaluate("getSelection().removeAllRanges()")
    expect_status(page, "Live")


@one_deployment
def test_the_page_says_when_it_is_out_of_date(page, take, settings):
    take("report")
    page.goto(LIST)
    caches = settings.CACHES
    settings.CACHES = {"default": caches["default"] | {"LOCATION": "unix:///nonexistent"}}
    expect(page.get_by_text("Redis is unreachable")).to_be_visible()
    expect_status(page, "The lock store is not answering")
    settings.CACHES = caches
    expect(names(page)).to_have_text(["report"])
    expect_status(page, "Live")

    page.context.set_offline(True)
    expect_status(page, "Out of date: the site is not answering")
    page.context.set_offline(False)
    expect_status(page, "Live")

    Session.objects.all().delete()
    expect_status(page, "Out of date: your session")
    expect(names(page)).to_have_text(["report"])
    page.get_by_role("link", name="Log in again").click()
    expect(page.locator("[name=next]")).to_have_value(LIST)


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


def test_a_queued_call_is_found_released_by_a_double_click_and_looked_up(page, export):
    task_id = export.delay(42).id
    export.delay(43)
    page.goto(LIST)
    search(page, "export(42)")
    expect(page.locator("#result_list tbody tr")).to_contain_text([re.compile(r"\squeued\s")])
    expect(page.locator(".distlock-call")).to_have_text(["export(42,)"])
    page.get_by_label("Select all").check()
    page.get_by_role("button", name="Force-release selected").click()
    expect(page.get_by_text("The call stays queued")).to_be_visible()
    posts = []
    page.on("request", lambda request: posts.append(request.method))
    page.get_by_role("button", name="Yes, force-release").evaluate(CLICK_TWICE)
    expect(page.locator(".messagelist li")).to_have_text([re.compile("Force-released 1 holder")])
    assert posts.count("POST") == 1

    page.get_by_role("link", name="Past force-releases").click()
    search(page, task_id)
    expect(page.locator("#distlock-history tbody tr")).to_contain_text([f"export {task_id}"])


@one_deployment
def test_an_opened_stack_stays_open(page, take, promptly):
    for _ in range(2):
        take("prices", shared=True)
    page.goto(LIST)
    page.get_by_role("link", name="prices").first.click()
    expect(page.locator("summary")).to_have_count(2)
    page.locator("summary").last.click()
    wait_for_refreshes(page)
    expect(page.locator("details[open]")).to_have_count(1)
    expect(page.locator("details[open]")).to_contain_text("test_an_opened_stack_stays_open")


@one_deployment
def test_every_page_fits_down_to_a_phone(page, take, export, promptly):
    export.delay("y" * 300)
    take("x" * 300, note="n" * 300)
    page.goto(LIST)
    expect_a_fit(page)
    page.get_by_role("link", name="xxx").click()
    expect(page.locator("details")).to_be_visible()
    expect_a_fit(page)
    page.get_by_role("link", name="Force-release").click()
    expect(page.get_by_label("Reason")).to_be_visible()
    expect_a_fit(page)
    page.get_by_role("button", name="Yes, force-release").click()
    page.get_by_role("link", name="Past force-releases").click()
    expect(page.locator("#distlock-history")).to_be_visible()
    expect_a_fit(page)


def test_any_name_survives_the_forms_of_a_browser(page, take):
    take(list(AWKWARD_NAMES))
    page.goto(LIST)
    page.get_by_label("Select all").check()
    page.get_by_role("button", name="Force-release selected").click()
    expect(page.get_by_text("Are you sure?")).to_be_visible()
    assert sorted(names(page).all_text_contents()) == sorted(AWKWARD_NAMES.values())
    page.get_by_role("button", name="Yes, force-release").click()
    expect(page.locator(".messagelist")).to_contain_text(f"released {len(AWKWARD_NAMES)} holders")
    page.get_by_role("link", name="Back to the held locks").click()
    expect(page.get_by_text("No lock is held.")).to_be_visible()
    assert held_locks() == []


@one_deployment
def test_the_browser_leaves_no_event_loop_in_this_thread(page):
    page.goto(LIST)
    with distlock("report"):
        assert held_locks()[0].thread == "MainThread"
    assert asyncio.run(asyncio.sleep(0, "ran")) == "ran"
