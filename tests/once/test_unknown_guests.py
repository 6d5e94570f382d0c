"""Guests whose cookies say little, or change behind the view's back."""

import pytest
from django.test import Client

from tests.once.test_guests import browse, engine, guest, pay  # noqa: F401

pytestmark = pytest.mark.usefixtures("urls", "engine")


def test_a_double_click_loses_the_first_cookies_and_the_session_then_changes():
    client, aborted = guest("csrf", "write"), Client()
    aborted.cookies.load({name: cookie.value for name, cookie in client.cookies.items()})
    first = pay(aborted)
    assert pay(client).json() == first.json()
    browse(client, "write")
    assert pay(client).json() == first.json()


def test_only_the_key_tells_guests_with_equal_cookies_and_content_apart():
    def order(key):
        return Client().post("/plain/", headers={"Idempotency-Key": key}).json()

    assert order("1001") == order("1001") != order("1002")
