from typing import Any
from uuid import uuid4

from django import forms
from django.contrib.admin.widgets import AdminDateWidget

from . import ledger
from ._input import MAX_TEXT_LENGTH
from .models import Inventory


class RestockForm(forms.Form):
    sku = forms.CharField(label="SKU", max_length=MAX_TEXT_LENGTH)
    store = forms.CharField(max_length=MAX_TEXT_LENGTH, required=False)
    date = forms.DateField(
        required=False,
        widget=AdminDateWidget,
        help_text="Only for stock that is sold by the day, such as rooms or seats.",
    )
    quantity = forms.IntegerField(help_text="Units to add. A negative number writes stock off.")
    reference = forms.CharField(
        max_length=MAX_TEXT_LENGTH,
        required=False,
        help_text="Such as a delivery note's number. Each counts once for this item.",
    )
    # Stands in for a blank reference, so that a double click counts once.
    submission = forms.UUIDField(initial=uuid4, widget=forms.HiddenInput)

    def __init__(self, data: Any, item: Inventory | None) -> None:
        super().__init__(data)
        self._identity = {}
        if item:
            self._identity = {name: getattr(item, name) for name in ("sku", "store", "date")}
            for name in self._identity:
                del self.fields[name]

    def save(self) -> Inventory:
        values = self.cleaned_data | self._identity
        return ledger.restock(
            values["sku"],
            values["quantity"],
            store=values["store"],
            date=values["date"],
            reference=values["reference"] or f"admin:{values['submission']}",
        )
