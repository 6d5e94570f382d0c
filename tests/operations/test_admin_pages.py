import os
import socket
import time

import pytest
from django.contrib.auth.models import Group

from django_distlock import held_locks
from tests.operations.helpers import AWKWARD_NAMES, LIST, RELEASE, Html
from tests.project.models import Account, Savings
from tests.support.holders import pass_through, wait_for_waiters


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


def test_the_list_never_walks_the_keyspace(operator, take, redis):
    take("report")
    redis.client.config_resetstat()
    assert Html(operator.get(LIST)).names() == ["report"]
    assert not {"cmdstat_keys", "cmdstat_scan"} & redis.client.info("commandstats").keys()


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


def test_pages_cover_every_holder_once(operator, take):
    names = [f"job:{number:03}" for number in range(205)]
    take(names)
    pages = [Html(operator.get(LIST, {"o": "name", "p": number})) for number in (1, 2, 99)]
    assert [name for page in pages for name in page.names()] == names
    assert "205 holders" in pages[0].text
    assert pages[0].links("3") == ["?o=name&p=3"]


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
