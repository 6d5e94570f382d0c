import os
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import Group

from django_distlock import distlock, held_locks
from tests.operations.helpers import AWKWARD_NAMES, LIST, RELEASE, Html
from tests.project.models import Account, Savings
from tests.support.holders import hold, pass_through, wait_for_waiters
from tests.support.waiting import wait_until

pytestmark = pytest.mark.oldest


def test_the_index_links_to_the_list(operator):
    assert LIST in Html(operator.get("/admin/")).links("Held locks")


def test_the_list_shows_holders_and_waiters(operator, take, spawn):
    take("report", ttl=50, renew=False)
    spawn(pass_through, "report")
    wait_for_waiters("report", 1)
    page = Html(operator.get(LIST))
    assert page.names() == ["report"]
    assert f"Exclusive {socket.gethostname()} · pid {os.getpid()} · MainThread" in page.text
    assert "operations/conftest.py:" in page.text
    assert 0 < float(page.find("meter")[0]["value"]) <= 1
    assert [cell.text for cell in page.find("td", class_="distlock-contended")] == ["1"]


def test_the_list_never_walks_the_keyspace(operator, take, deployment):
    take("report")
    for server in deployment:
        server.client.config_resetstat()
    assert Html(operator.get(LIST)).names() == ["report"]
    for server in deployment:
        assert not {"cmdstat_keys", "cmdstat_scan"} & server.client.info("commandstats").keys()


@pytest.mark.every_store
def test_search_filter_and_order(operator, take):
    for name, options in [("b:Old", {}), ("c:mid", {"shared": True}), ("a:new", {"limit": 2})]:
        take(name, **options)
        time.sleep(0.002)  # Redis dates a grant in milliseconds.

    def names(**params):
        return Html(operator.get(LIST, params)).names()

    assert names() == ["b:Old", "c:mid", "a:new"]
    assert names(o="held_for") == ["a:new", "c:mid", "b:Old"]
    assert names(o="-name") == ["c:mid", "b:Old", "a:new"]
    assert names(q=" old ") == ["b:Old"]
    assert names(q=socket.gethostname()) == names()
    assert names(kind="shared") == ["c:mid"]
    assert names(kind="counted", q=":n") == ["a:new"]
    assert names(kind="task") == []
    assert names(kind="none", o="__class__", p="x") == names()
    page = Html(operator.get(LIST, {"q": ":", "p": 1}))
    assert page.links("Shared 1") == [f"{LIST}?q=%3A&kind=shared"]
    assert page.links("Held for") == ["?q=%3A&o=held_for"]


def test_whatever_a_row_shows_can_be_searched_for(operator, take, spawn):
    take("mine", note="for <b>team</b> 7")
    other = spawn(hold, "theirs")
    other.hear()

    def found(query):
        return Html(operator.get(LIST, {"q": query})).names()

    assert found(f"pid {other.pid} ·") == ["theirs"]
    assert found("support/holders.py:") == found("HOLDERS.py") == ["theirs"]
    assert found("mainthread") == ["mine", "theirs"]
    assert found("<b>team") == ["mine"]
    assert "for <b>team</b> 7" in Html(operator.get(LIST)).text


def test_a_task_shows_its_call_and_whether_it_runs(operator, export):
    export.apply_async(["4242"], argsrepr="(<card>)")
    export.while_running = lambda: pages.append(Html(operator.get(LIST)))
    pages = []
    export(7)
    assert re.search(r"export\(<card>\) task:export:\w{8}…:queued Task queued", pages[0].text)
    assert re.search(r"export task:export:\w{8}… Task running", pages[0].text)
    assert [call.text for call in pages[0].find(class_="distlock-call")] == [
        "export(<card>)",
        "export",
    ]


def test_a_state_a_kind_and_a_shortened_name_can_be_searched_for(operator, export, take):
    def found(query):
        return Html(operator.get(LIST, {"q": query})).names()

    def while_running():
        (queued,), (running,) = found("queued"), found("Running")
        assert set(found("task")) == {queued, running}
        assert (found(running), found("shared")) == ([running], ["prices"])

    take("prices", shared=True)
    export.delay(1)
    export.while_running = while_running
    export(7)


@pytest.mark.every_store
def test_a_rate_is_one_row_and_no_hold(operator, take):
    for _ in range(2):
        with distlock("supplier", rate="2/h"):
            pass
    take("report")
    page = Html(operator.get(LIST))
    assert page.names() == ["report", "rate:3600s:supplier"]
    assert all(text in page.text for text in ("Rate 2/h Last entered by", "1 holder 1 rate"))
    assert len(page.find("meter")) == 1
    chosen = Html(operator.get(LIST, {"kind": "rate"})).choices()
    question = Html(operator.post(RELEASE, {"holder": chosen})).text
    assert "The entries in the window are forgotten" in question
    assert "code is not stopped" not in question
    operator.post(RELEASE, {"confirmed": chosen})
    with distlock("supplier", rate="2/h", wait=0):
        pass


def test_a_cool_down_is_not_listed_as_a_holder(operator, take):
    with distlock("digest", cooldown=3600):
        pass
    take("report")
    page = Html(operator.get(LIST))
    assert page.names() == ["report", "digest"]
    assert all(text in page.text for text in ("Exclusive 1", "Cool-down 1", "1 holder 1 cool-down"))
    assert "digest Cool-down Last held by" in page.text
    assert len(page.find("meter")) == 1
    assert Html(operator.get(LIST, {"kind": "cooldown"})).names() == ["digest"]
    assert Html(operator.get(LIST, {"kind": "exclusive"})).names() == ["report"]
    assert "Holders" not in Html(operator.get(page.links("digest")[0])).text


def test_the_pages_show_what_a_holder_is_doing_and_waits_for(operator, take, promptly):
    def publish():
        with distlock("report"):
            pass_through("<prices>")

    def is_asleep(held):
        """The first look may find it still starting the threads that a wait needs."""
        return held.waiting_for and held.stack[-1].function == "pass_through"

    prices = take("<prices>")
    with ThreadPoolExecutor() as pool:
        pool.submit(publish)
        wait_until(lambda: any(map(is_asleep, held_locks())))
        pool.submit(pass_through, "report")
        wait_for_waiters("report", 1)
        listing = Html(operator.get(LIST))
        detail = Html(operator.get(listing.links("report")[0]))
        prices.release()
    assert "Waits for <prices>" in listing.text
    assert detail.links("<prices>") == listing.links("<prices>")[:1]
    assert " ago, innermost call first pass_through " in detail.text
    (own,) = detail.find("li", class_="distlock-own")
    assert own.text.endswith(f"test_admin_pages.py:{publish.__code__.co_firstlineno + 2}")


def test_pages_cover_every_holder_once(operator, take):
    names = [f"job:{number:03}" for number in range(205)]
    take(names)
    pages = [Html(operator.get(LIST, {"o": "name", "p": number})) for number in (1, 2, 99)]
    assert [name for page in pages for name in page.names()] == names
    assert "205 holders" in pages[0].text
    assert pages[0].links("3") == ["?o=name&p=3"]


@pytest.mark.every_store
def test_names_stay_text_in_pages_links_and_search(operator, take):
    take(list(AWKWARD_NAMES))
    page = Html(operator.get(LIST))
    assert all(script.attributes.get("src") for script in page.find("script"))
    links = [each["href"] for each in page.find("a") if each["href"].endswith("/change/")]
    assert max(map(len, links)) < 1000
    details = [Html(operator.get(link)) for link in links]
    assert sorted(detail.names()[0] for detail in details) == sorted(AWKWARD_NAMES.values())
    assert all(len(detail.links("Force-release")) == 1 for detail in details)
    for query in ["*[a-z]", "<script>", r"\ud800", r"nul\x00", r"\r\n", "قفل", "🔒b"]:
        assert len(Html(operator.get(LIST, {"q": query})).names()) == 1, query


def test_the_detail_shows_tokens_and_the_queue_in_order(operator, take, spawn):
    readers = [take("prices", shared=True) for _ in range(2)]
    waiters = []
    for place in (1, 2):
        waiters.append(spawn(pass_through, "prices"))
        wait_for_waiters("prices", place)
    page = Html(operator.get(Html(operator.get(LIST)).links("prices")[0]))
    assert all(f"{reader.token} Shared" in page.text for reader in readers)
    for place, waiter in enumerate(waiters, 1):
        assert f"{place} Exclusive {socket.gethostname()} · pid {waiter.pid}" in page.text


@pytest.mark.parametrize("name", ["short", "long" * 200])
def test_the_detail_of_a_lock_that_has_been_freed(operator, take, name):
    lease = take(name)
    (link,) = Html(operator.get(LIST)).links(name[:5])
    lease.release()
    page = Html(operator.get(link))
    assert "Nobody holds this lock." in page.text
    assert name.startswith(page.names()[0].removesuffix("…"))


@pytest.mark.parametrize("path", ["abc/change/", "ff/change/", "xyz/change/", "add/", "61/delete/"])
def test_an_address_that_names_no_lock(operator, redis, path):
    assert operator.get(LIST + path).status_code == 404


def test_an_instance_links_to_its_page_for_those_who_may_see_it(db, staff, take):
    group = Group.objects.create(name="g")
    take(group, "auth.group:no number", "auth.group:\ud800", Account(pk=1))
    links = Html(staff("view_heldlock", "view_group").get(LIST)).find(class_="distlock-instance")
    assert [link["href"] for link in links] == [f"/admin/auth/group/{group.pk}/change/"]
    assert not Html(staff("view_heldlock").get(LIST)).find(class_="distlock-instance")


def test_a_custom_site_links_to_itself_and_to_a_proxy(db, staff, take):
    take(Savings(pk=7))
    client = staff("force_release", "view_accountproxy")
    page = Html(client.get("/custom/django_distlock/heldlock/"))
    assert page.links("View account proxy") == ["/custom/project/accountproxy/7/change/"]
    detail = client.get(page.links("project.account:7")[0])
    release = client.get(Html(detail).links("Force-release")[0])
    assert b'"/admin/' not in detail.content + release.content
    done = client.post(release.wsgi_request.get_full_path(), {"confirmed": page.choices()[0]})
    assert done.url == "/custom/django_distlock/heldlock/"
    assert held_locks() == []


def test_numbers_that_identify_are_not_localized(operator, take, settings):
    settings.LANGUAGE_CODE, settings.USE_THOUSAND_SEPARATOR = "de", True
    lease = take("report")
    page = Html(operator.get(Html(operator.get(LIST)).links("report")[0]))
    assert str(lease.token) in page.text
    assert f"pid {os.getpid()}" in page.text
    assert float(page.find("meter")[0]["value"]) > 0


def test_pages_need_no_inline_code_and_no_outside_assets(operator, take):
    take("report")
    listing = Html(operator.get(LIST))
    detail = Html(operator.get(listing.links("report")[0]))
    for page in (listing, detail, Html(operator.get(detail.links("Force-release")[0]))):
        assets = [each["src"] for each in page.find("script") + page.find("img")]
        assets += [each["href"] for each in page.find("link")]
        assert all(asset.startswith(("/static/", "/admin/")) for asset in assets)
        attributes = {name for each in page.find() for name in each.attributes}
        assert not any(name == "style" or name.startswith("on") for name in attributes)


@pytest.mark.parametrize(
    ("backend", "cause"),
    [
        ("django_redis.cache.RedisCache", "Redis is unreachable"),
        ("django.core.cache.backends.locmem.LocMemCache", "Locks need Redis or Valkey"),
    ],
)
def test_without_redis_the_pages_say_so(operator, settings, backend, cause):
    settings.CACHES = {"default": {"BACKEND": backend, "LOCATION": "unix:///nonexistent"}}
    assert cause in Html(operator.get(LIST)).text
    assert cause in Html(operator.get(f"{LIST}61/change/")).text
    for form in ({"holder": "61.1"}, {"confirmed": "61.1"}):
        page = Html(operator.post(RELEASE, form, follow=True))
        assert f"could not be completed. {cause}" in page.text
    assert cause not in Html(operator.get("/admin/")).text
