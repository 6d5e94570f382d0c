"""A newcomer's first minutes, in Chromium."""

import re
import uuid

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User

from django_distlock import LockLost, force_release, held_locks
from django_distlock.models import WaitingCall
from tests.shop.helpers import counters, log_in
from tests.support.browser import expect
from tests.support.holders import hold, wait_for_waiters
from tests.support.waiting import wait_until


@pytest.fixture
def stuck(backstage, spawn):
    """A lock's name, the process that holds it, and one that waits."""
    name = f"stuck-{uuid.uuid4().hex}"
    holder = spawn(hold, name)
    holder.hear()
    waiter = spawn(hold, name, wait=None)
    wait_for_waiters(name, 1)
    return name, holder, waiter


def open_held_locks(page, username, password):
    log_in(page, username, password)
    page.get_by_role("link", name="Held locks").click()


def test_buy_then_force_release_a_lock_and_see_the_waiter_take_over(demo, page, new_product, stuck):
    stock = new_product(5)
    page.goto("/")
    page.locator(f"#{stock.sku}").get_by_role("button", name="Add to cart").click()
    page.get_by_role("link", name="Cart 1").click()
    page.get_by_label("Quantity").fill("2")
    page.get_by_label("Quantity").press("Tab")
    expect(page.locator(".total")).to_contain_text("$5.00")
    page.get_by_role("button", name="Place order").click()
    expect(page.get_by_role("timer")).to_have_text(re.compile(r"1:\d\d"))
    page.get_by_role("button", name="Pay (simulated)").click()
    expect(page.locator("h1 .badge")).to_have_text("Paid")
    assert counters(stock) == (3, 0, 2)

    name, holder, waiter = stuck
    open_held_locks(page, demo.username, demo.password)
    row = page.locator("#result_list tr", has_text=name)
    expect(row).to_contain_text(f"pid {holder.pid}")
    expect(row.locator("td").last).to_have_text("1")
    row.get_by_role("checkbox").check()
    page.get_by_role("button", name="Force-release selected").click()
    page.get_by_label("Reason").fill("It hangs.")
    assert not waiter.has_news()
    page.get_by_role("button", name="Yes, force-release").click()

    expect(row).to_contain_text(f"pid {waiter.pid}")
    assert name in waiter.hear()
    holder.tell()
    with pytest.raises(LockLost):
        holder.result()
    entry = LogEntry.objects.get(object_repr=name)
    assert entry.user.username == demo.username
    assert "It hangs." in entry.change_message


def test_staff_without_the_permission_can_look_but_not_release(page, stuck, settings):
    name, holder, waiter = stuck
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.PBKDF2PasswordHasher"]
    viewer = User.objects.create_user(uuid.uuid4().hex, password="look only", is_staff=True)
    viewer.user_permissions.add(Permission.objects.get(codename="view_heldlock"))
    may_release = Permission.objects.get(codename="force_release")

    open_held_locks(page, viewer.username, "look only")
    expect(page.locator("#result_list tr", has_text=name)).to_contain_text(f"pid {holder.pid}")
    expect(page.get_by_role("button", name="Force-release")).to_have_count(0)
    page.get_by_role("link", name=name).click()
    expect(page.locator("#distlock-queue")).to_contain_text(f"pid {waiter.pid}")
    expect(page.get_by_role("link", name="Force-release")).to_have_count(0)

    # Nor does a form help that was opened while they had the permission.
    viewer.user_permissions.add(may_release)
    page.reload()
    page.get_by_role("link", name="Force-release").click()
    expect(page.get_by_label("Reason")).to_be_visible()
    viewer.user_permissions.remove(may_release)
    page.get_by_role("button", name="Yes, force-release").click()

    expect(page.locator("h1")).to_have_text("403 Forbidden")
    assert [held.pid for held in held_locks(name)] == [holder.pid]


def test_the_shop_holds_a_lock_for_a_newcomer_to_see(page, backstage):
    page.goto("/locks/")
    panel = page.locator("#holder")
    expect(panel).to_contain_text("Nobody holds it")
    for waiting in range(2):
        page.get_by_role("button", name="Hold it for a minute").click()
        expect(panel).to_contain_text(f"with {waiting} waiting")

    (first,) = held_locks("stocktake")
    force_release("stocktake", first.token)
    (second,) = wait_until(lambda: held_locks("stocktake"))

    assert second.token > first.token
    force_release("stocktake", second.token)
    expect(panel).to_contain_text("Nobody holds it")


def test_a_visitor_causes_a_deadlock_and_sees_it_explained(page, backstage):
    page.goto("/locks/")
    page.get_by_role("button", name="Send in both clerks").click()
    cycle = r"Deadlock: this caller waits for '(till|safe):\w+', held by .*clerk.*, which waits for"
    expect(page.locator("#explanation")).to_have_text(re.compile(cycle))
    expect(page.get_by_text("Gave way", exact=True)).to_have_count(1)
    expect(page.get_by_text("Done", exact=True)).to_have_count(1)
    assert held_locks("till:") == held_locks("safe:") == []


def test_a_visitor_fills_a_backlog_and_cancels_calls(demo, page, backstage):
    page.goto("/locks/")
    page.get_by_role("button", name="Ask for 30 reports").dblclick()
    expect(page.get_by_text("30 reports are on their way").first).to_be_visible()
    wait_until(lambda: WaitingCall.waiting().filter(call="(30,)").exists())
    log_in(page, demo.username, demo.password)
    page.goto("/locks/")
    page.get_by_role("link", name="the waiting calls in the admin").click()
    last = page.locator("#result_list tr", has_text="write_report(30")
    last.get_by_role("link", name="Cancel").click()
    page.get_by_role("button", name="Yes, cancel").click()
    expect(page.locator(".messagelist")).to_contain_text("Cancelled 1 call")
    expect(last).to_have_count(0)
    page.get_by_role("link", name="Cancel all").click()
    page.get_by_role("button", name="Yes, cancel").click()
    wait_until(lambda: not held_locks("write_report"))
