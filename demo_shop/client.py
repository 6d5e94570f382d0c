"""A visitor without a browser, for the flash sale, the replay and the tests."""

import re
from collections.abc import Sequence
from typing import Any, Self

import httpx

_LINES_PER_REQUEST = 400  # Django accepts 1,000 fields in a form.


class Shopper(httpx.Client):
    """Has its own cookies, and may be used by several threads. It follows no redirect."""

    def __init__(self, url: str) -> None:
        # A connection per request spreads the requests over the server's processes.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        # Plain HTTP on loopback needs neither a proxy nor the slow loading of certificates.
        super().__init__(base_url=url, limits=limits, timeout=120, trust_env=False, verify=False)

    def __enter__(self) -> Self:
        """Get a session and a CSRF token, from a page that is small however big the shop is."""
        super().__enter__()
        for name, value in self.get("/locks/").raise_for_status().cookies.items():
            if name.startswith("demo_shop_csrf"):
                self.headers["X-CSRFToken"] = value
        return self

    def submit(self, path: str, **fields: Any) -> str:
        """Post a form that should be accepted, and return the path that it leads to."""
        response = self.post(path, data=fields)
        if not response.is_redirect:
            response.raise_for_status()
        return response.headers["Location"]

    def add(self, lines: Sequence[tuple[str, int]]) -> None:
        for start in range(0, len(lines), _LINES_PER_REQUEST):
            skus, quantities = zip(*lines[start : start + _LINES_PER_REQUEST], strict=True)
            self.submit("/cart/add/", sku=skus, quantity=quantities)

    def checkout_path(self) -> str:
        """Where the cart page's button posts to."""
        (path,) = re.findall(r'action="(/checkout/[^"]+)"', self.get("/cart/").text)
        return str(path)

    def place_order(self) -> str:
        """Check out, and return the order's path."""
        return self.submit(self.checkout_path(), email="you@example.com")
