"""Three checkouts for `manage.py flash_sale` to race. None touches a product's stock."""

import uuid
from collections.abc import Callable

from django import forms
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_POST, require_safe

from demo_shop.forms import MAX_QUANTITY
from demo_shop.models import FlashPurchase, FlashSale
from django_distlock import distlock
from django_distlock.inventory import OutOfStock, ledger


def read_then_write(sale_id: int) -> bool:
    """Wrong on purpose: buyers who read the same number each write it back less one."""
    sale = get_object_or_404(FlashSale, pk=sale_id)
    if sale.left < 1:
        return False
    FlashPurchase.objects.create(sale=sale)
    sale.left -= 1
    sale.save(update_fields=["left"])
    return True


@distlock("flash-sale:{sale_id}", atomic=True, wait=60)
def under_distlock(sale_id: int) -> bool:
    return read_then_write(sale_id)


def through_the_ledger(sale_id: int) -> bool:
    sale = get_object_or_404(FlashSale.objects.select_related("stock"), pk=sale_id)
    try:
        with transaction.atomic():
            FlashPurchase.objects.create(sale=sale)
            ledger.freeze(uuid.uuid4(), {sale.stock: 1})
    except OutOfStock:
        return False
    return True


CHECKOUTS: dict[str, Callable[[int], bool]] = {
    "no-lock": read_then_write,
    "distlock": under_distlock,
    "ledger": through_the_ledger,
}


class SaleForm(forms.Form):
    stock = forms.IntegerField(min_value=1, max_value=MAX_QUANTITY)


@require_POST
def start(request: HttpRequest) -> HttpResponse:
    form = SaleForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    units = form.cleaned_data["stock"]
    stock = ledger.restock(f"FLASH-{uuid.uuid4().hex[:12].upper()}", units, store="flash sale")
    sale = FlashSale.objects.create(left=units, stock=stock)
    return JsonResponse({"id": sale.pk}, status=201)


@require_POST
def buy(request: HttpRequest, sale_id: int, checkout: str) -> HttpResponse:
    if checkout not in CHECKOUTS:
        raise Http404
    return JsonResponse({"bought": CHECKOUTS[checkout](sale_id)})


@require_safe
def result(request: HttpRequest, sale_id: int) -> HttpResponse:
    return JsonResponse({"sold": get_object_or_404(FlashSale, pk=sale_id).purchases.count()})
