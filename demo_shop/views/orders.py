"""A placed order's life. These views take no lock: each ledger step is safe to race and repeat."""

from collections.abc import Callable
from uuid import UUID

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST, require_safe

from demo_shop.models import Order
from demo_shop.tasks import send_receipt
from demo_shop.visitors import visitor_of
from django_distlock.inventory import OrderCancelled, OrderExpired, OrderStateError, ledger


def _own_orders(request: HttpRequest) -> QuerySet[Order]:
    return Order.objects.filter(visitor=visitor_of(request)).select_related("reservation")


@require_safe
@never_cache
def index(request: HttpRequest) -> HttpResponse:
    return TemplateResponse(request, "demo_shop/orders.html", {"orders": _own_orders(request)})


@require_safe
@never_cache
def show(request: HttpRequest, reference: UUID) -> HttpResponse:
    order = get_object_or_404(_own_orders(request), pk=reference)
    now = timezone.now()
    seconds_left = max(0, round(((order.reservation.expires_at or now) - now).total_seconds()))
    context = {"order": order, "seconds_left": seconds_left}
    return TemplateResponse(request, "demo_shop/order.html", context)


@require_POST
def pay(request: HttpRequest, reference: UUID) -> HttpResponse:
    order = get_object_or_404(_own_orders(request), pk=reference)
    try:
        ledger.deduct(reference)
    except (OrderExpired, OrderCancelled) as error:
        context = {"order": order, "expired": isinstance(error, OrderExpired)}
        return TemplateResponse(request, "demo_shop/too_late.html", context, status=409)
    # Also on a repeat, in case the first request died just here. The task drops its twins.
    send_receipt.delay(str(reference))
    return redirect(order)


@require_POST
def cancel(request: HttpRequest, reference: UUID) -> HttpResponse:
    return _undo(request, reference, ledger.unfreeze, "This order has been paid for already.")


@require_POST
def refund(request: HttpRequest, reference: UUID) -> HttpResponse:
    return _undo(request, reference, ledger.refund, "This order was not paid, so has no refund.")


def _undo(
    request: HttpRequest, reference: UUID, step: Callable[[UUID], object], refusal: str
) -> HttpResponse:
    order = get_object_or_404(_own_orders(request), pk=reference)
    try:
        step(reference)
    except OrderStateError:
        messages.warning(request, refusal)
    return redirect(order)
