"""What the tests of the operator's pages do in a browser."""

import re
from contextlib import contextmanager

from tests.operations.live_site import live_site

_STICKING_OUT = """[...document.querySelectorAll("body *:not(#nav-sidebar, #nav-sidebar *)")]
    .filter((each) => each.getBoundingClientRect().right > innerWidth)
    .map((each) => each.outerHTML.slice(0, 80))"""


@contextmanager
def open_page(browser, client):
    """With that client's session."""
    session, errors = client.cookies["sessionid"].value, []
    with live_site() as url, browser.new_page(base_url=url) as page:
        page.context.add_cookies([{"name": "sessionid", "value": session, "url": url}])
        page.on("pageerror", errors.append)
        yield page
    assert errors == []


def search(page, text):
    page.get_by_role("searchbox", name="Search").fill(text)
    with page.expect_navigation(url=re.compile(r"\?q=")):
        page.keyboard.press("Enter")


def expect_a_fit(page):
    for width in (1280, 1024, 768, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(_STICKING_OUT) == [], (page.url, width)
        for box in page.locator("#distlock-query").all():
            assert box.bounding_box()["width"] > 150
