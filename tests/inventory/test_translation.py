import pytest
from django.utils import translation

from django_distlock.inventory import ledger

STOCK = "/admin/distlock_inventory/inventory/"


@pytest.fixture
def bracketed(monkeypatch):
    """A language in which each text stands in brackets."""
    monkeypatch.setattr(translation._trans, "gettext", lambda text: f"[{text}]")


def test_what_staff_see_can_be_translated(admin_client, bracketed):
    item = ledger.restock("<b>", 1)
    listing = admin_client.get(STOCK).text
    for text in ("[Sold out]", "[Write off]", "[available]", "[stock items]"):
        assert text in listing

    data = {"quantity": 2, "reason": "Broken", "submission": "0" * 32}
    refusal = admin_client.post(f"{STOCK}{item.pk}/write_off/", data).text
    for text in ("[Quantity]", "[Not enough stock]", "[&lt;b&gt; has 1 available"):
        assert text in refusal

    zero = admin_client.post(f"{STOCK}{item.pk}/restock/", data | {"quantity": 0}).text
    assert "[The quantity of &lt;b&gt; is zero.]" in zero
