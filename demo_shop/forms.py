from collections import Counter

from django import forms
from django.http import QueryDict

from demo_shop.models import Product

MAX_QUANTITY = 100_000

_BAD_QUANTITY = f"A quantity must be a whole number from 0 to {MAX_QUANTITY:,}."
_QUANTITY = forms.IntegerField(
    min_value=0,
    max_value=MAX_QUANTITY,
    error_messages=dict.fromkeys(["required", "invalid", "min_value", "max_value"], _BAD_QUANTITY),
)


class CheckoutForm(forms.Form):
    email = forms.EmailField(label="Send the receipt to", label_suffix="", max_length=254)


def read_draft_email(data: QueryDict, default: str) -> str:
    """The address as typed so far. It need not be valid until the order is placed."""
    return str(forms.CharField(max_length=254, required=False).clean(data.get("email", default)))


def read_quantities(data: QueryDict, on_top_of: dict[str, int]) -> dict[str, int]:
    """The totals by SKU of the repeated fields `sku` and `quantity`."""
    skus = [forms.CharField().clean(sku) for sku in data.getlist("sku")]
    quantities = [_QUANTITY.clean(quantity) for quantity in data.getlist("quantity")]
    if not skus or len(skus) != len(quantities):
        raise forms.ValidationError("Give one quantity for each product.")
    wanted = {sku for sku, quantity in zip(skus, quantities, strict=True) if quantity}
    if wanted - set(Product.objects.filter(sku__in=wanted).values_list("sku", flat=True)):
        raise forms.ValidationError("The shop does not sell that product.")
    totals = Counter(on_top_of)
    for sku, quantity in zip(skus, quantities, strict=True):
        totals[sku] = _QUANTITY.clean(totals[sku] + quantity)
    return dict(totals)
