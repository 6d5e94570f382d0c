"""Nobody signs up: a random id in a signed cookie owns a cart and its orders.

It is not in the session, which Django empties when someone logs out of the admin.
"""

import uuid
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.contrib.messages.storage.cookie import CookieStorage
from django.contrib.sessions.backends.db import SessionStore
from django.http import HttpRequest, HttpResponse

from demo_shop.models import Cart

COOKIE = f"demo_shop_visitor_{settings.COOKIE_SUFFIX}"

Handler = Callable[[HttpRequest], HttpResponse]


class Messages(CookieStorage):
    cookie_name = f"demo_shop_messages_{settings.COOKIE_SUFFIX}"


def visitor_middleware(get_response: Handler) -> Handler:
    def identify(request: HttpRequest) -> HttpResponse:
        known = request.get_signed_cookie(COOKIE, default=None)
        visitor = known or _earlier_id(request) or uuid.uuid4().hex
        request.META["demo_shop.visitor"] = visitor
        response = get_response(request)
        if not known:
            response.set_signed_cookie(
                COOKIE, visitor, max_age=timedelta(days=365), httponly=True, samesite="Lax"
            )
        return response

    return identify


def _earlier_id(request: HttpRequest) -> str | None:
    """From before the folder moved, or from 0.2. Another demo's cookie fails the signature."""
    for name in request.COOKIES:
        if name.startswith("demo_shop_visitor") and (found := request.get_signed_cookie(name, "")):
            return found
    return SessionStore(request.COOKIES.get("demo_shop_session")).get("visitor")  # From 0.1.


def visitor_of(request: HttpRequest) -> uuid.UUID:
    return uuid.UUID(request.META["demo_shop.visitor"])


def cart_of(request: HttpRequest) -> Cart:
    visitor = visitor_of(request)
    return Cart.objects.filter(pk=visitor).first() or Cart(pk=visitor)
