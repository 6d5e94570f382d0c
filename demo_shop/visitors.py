"""Nobody signs up: a random id in the session owns a cart and its orders."""

import uuid

from django.http import HttpRequest

from demo_shop.models import Cart


def visitor_of(request: HttpRequest) -> uuid.UUID:
    return uuid.UUID(request.session.setdefault("visitor", uuid.uuid4().hex))


def cart_of(request: HttpRequest) -> Cart:
    visitor = visitor_of(request)
    return Cart.objects.filter(pk=visitor).first() or Cart(pk=visitor)
