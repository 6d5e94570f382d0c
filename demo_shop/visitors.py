"""Nobody signs up: a random id in a signed cookie owns a cart and its orders.

It is not in the session, which Django empties when someone logs out of the admin.
"""

import uuid
from collections.abc import Callable
from datetime import timedelta

from django.http import HttpRequest, HttpResponse

from demo_shop.models import Cart

COOKIE = "demo_shop_visitor"

Handler = Callable[[HttpRequest], HttpResponse]


def visitor_middleware(get_response: Handler) -> Handler:
    def identify(request: HttpRequest) -> HttpResponse:
        known = request.get_signed_cookie(COOKIE, default=None)
        # Version 0.1 kept the id in the session.
        visitor = known or request.session.get("visitor") or uuid.uuid4().hex
        request.META["demo_shop.visitor"] = visitor
        response = get_response(request)
        if not known:
            response.set_signed_cookie(
                COOKIE, visitor, max_age=timedelta(days=365), httponly=True, samesite="Lax"
            )
        return response

    return identify


def visitor_of(request: HttpRequest) -> uuid.UUID:
    return uuid.UUID(request.META["demo_shop.visitor"])


def cart_of(request: HttpRequest) -> Cart:
    visitor = visitor_of(request)
    return Cart.objects.filter(pk=visitor).first() or Cart(pk=visitor)
