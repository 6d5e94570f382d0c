"""A placed order's life. These views take no lock: each ledger step is safe to race and repeat."""

from collections.abc import Callable
from uuid import UUID

from django.contrib import messages
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.utils.timezone import now
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from demo_shop.models import Order, free_overdue_holds
from demo_shop.tasks import send_receipt
from demo_shop.views.decorators import posted_from
from demo_shop.visitors import visitor_of
from django_distlock.inventory import OrderCancelled, OrderExpired, OrderStateError, ledger


def _own_orders(request: HttpRequest) -> QuerySet[Order]:
    # The ledger takes payment for an overdue hold until it is freed. This shop's time is strict.
    free_overdue_holds()
    return Order.objects.filter(visitor=visitor_of(request)).select_related("reservation")


@require_safe
@never_cache
def index(request: HttpRequest) -> HttpResponse:
    return TemplateResponse(request, "demo_shop/orders.html", {"orders": _own_orders(request)})


@require_safe
@never_cache
def show(request: HttpRequest, reference: UUID) -> HttpResponse:
    order = get_object_or_404(_own_orders(request), pk=reference)
    seconds_left = max(0, ((order.reservation.expires_at or now()) - now()).total_seconds())
    context = {"order": order, "seconds_left": seconds_left}
    return TemplateResponse(request, "demo_shop/order.html", context)


@posted_from("order", "reference")
def pay(request: HttpRequest, reference: UUID) -> HttpResponse:
    order = get_object_or_404(_own_orders(request), pk=reference)
    try:
        with transaction.atomic():  # The payment and the call are stored together, or neither is.
            ledger.deduct(reference)
            if not order.receipt_sent_at:  # An order is remembered for longer than its `once` key.
                send_receipt.delay_on_commit(str(reference))
    except (OrderExpired, OrderCancelled) as error:
        context = {"order": order, "expired": isinstance(error, OrderExpired)}
        return TemplateResponse(request, "demo_shop/too_late.html", context, status=409)
    return redirect(order)


@posted_from("order", "reference")
def cancel(request: HttpRequest, reference: UUID) -> HttpResponse:
    return _undo(request, reference, ledger.unfreeze, "This order has been paid for already.")


@require_safe
@never_cache
def confirm_refund(request: HttpRequest, reference: UUID) -> HttpResponse:
    order = get_object_or_404(_own_orders(request), pk=reference)
    if order.reservation.state != "deducted":
        return redirect(order)
    return TemplateResponse(request, "demo_shop/confirm_refund.html", {"order": order})


@posted_from("order", "reference")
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
