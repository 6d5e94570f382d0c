from decimal import Decimal

from django import template
from django.http import HttpRequest

from demo_shop.visitors import cart_of

register = template.Library()


@register.filter
def money(amount: Decimal) -> str:
    return f"${amount:,.2f}"


@register.filter
def units_in_cart(request: HttpRequest) -> int:
    return sum(line.quantity for line in cart_of(request).lines)
