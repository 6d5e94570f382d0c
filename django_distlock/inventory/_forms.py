"""The admin's forms. Each takes one step, for an item that is given or that the user names."""

from contextlib import suppress
from typing import Any, ClassVar
from uuid import uuid4

from django import forms
from django.contrib.admin.widgets import AdminDateWidget
from django.db import connections, router
from django.utils.translation import gettext_lazy as _

from django_distlock.inventory import _counts, _holds, _input, ledger
from django_distlock.inventory._counts import Mark
from django_distlock.inventory._input import MAX_NOTE_LENGTH, MAX_TEXT_LENGTH, UNDATED
from django_distlock.inventory._items import Name, on_hand
from django_distlock.inventory._room import run_with_room
from django_distlock.inventory.exceptions import (
    CountTooLow,
    InventoryError,
    OutOfStock,
    ReferenceConflict,
    StaleCount,
)
from django_distlock.inventory.models import Inventory

_IDENTITY = ("sku", "store", "date")
_SIMILAR_ITEMS = 5


class MarkField(forms.Field):
    """The place in the log at which a form was opened. It cleans to None if it is damaged."""

    def __init__(self) -> None:
        super().__init__(required=False, widget=forms.HiddenInput({"autocomplete": "off"}))

    def prepare_value(self, value: Any) -> Any:
        if not isinstance(value, Mark):
            return value
        return f"{value.entry}" if value.on_hand is None else f"{value.entry} {value.on_hand}"

    def to_python(self, value: Any) -> Mark | None:
        with suppress(AttributeError, TypeError, ValueError):
            return Mark(*map(int, value.split()))
        return None


class StepForm(forms.Form):
    route: ClassVar[str]
    verb: ClassVar[Any]
    heading: ClassVar[Any]
    introduction: ClassVar[Any]

    sku = forms.CharField(label=_("SKU"), max_length=MAX_TEXT_LENGTH)
    store = forms.CharField(label=_("Store"), max_length=MAX_TEXT_LENGTH, required=False)
    date = forms.DateField(
        label=_("Date"),
        required=False,
        widget=AdminDateWidget,
        help_text=_("Only for stock that is sold by the day, such as rooms or seats."),
    )
    reason = forms.CharField(
        label=_("Reason"),
        max_length=MAX_NOTE_LENGTH,
        help_text=_("Kept in the log with your name."),
    )
    # The step's reference, so that a double click counts once.
    submission = forms.UUIDField(initial=uuid4, widget=forms.HiddenInput({"autocomplete": "off"}))

    field_order = [*_IDENTITY, "target", "quantity", "reference", "reason"]

    def __init__(self, data: Any, item: Inventory | None) -> None:
        super().__init__(data)
        self.new_item: Inventory | None = None
        """An item that the step would create, and that the user has yet to confirm."""
        self.holders: list[str] = []
        """The orders whose holds stood in the way."""
        self._using = router.db_for_write(Inventory)
        self._item, self._identity = item, {}
        if item:
            self._identity = {name: getattr(item, name) for name in _IDENTITY}
            for name in _IDENTITY:
                del self.fields[name]

    def save(self, user: Any) -> Inventory | None:
        """Take the step and return its item. If not, the form has an error or a `new_item`."""
        if not self.is_valid():
            return None
        values = self.cleaned_data | self._identity
        item = Inventory(**{name: values[name] for name in _IDENTITY})
        receiver = self._receiver(item)
        if receiver and self.data.get("create") != str(receiver) and not _exists(receiver):
            self.new_item = receiver
            return None
        reference = values.get("reference") or f"admin:{values['submission']}"
        try:
            return self._take(item, reference=reference, reason=values["reason"], user=user)
        except ReferenceConflict as conflict:
            self.add_error(None, str(conflict) if values.get("reference") else self._start_again())
        except InventoryError as refusal:
            self.add_error(None, self._explain(refusal))
        return None

    def similar_items(self) -> list[Inventory]:
        """What the user may have meant by `new_item`."""
        items = Inventory.objects.filter(sku__iexact=self.new_item and self.new_item.sku)
        return list(items.order_by("sku", "store", "date_key")[:_SIMILAR_ITEMS])

    def summary(self, item: Inventory | None = None) -> str:
        """What was done. The item's own history has no need to name it."""
        raise NotImplementedError

    def _take(self, item: Inventory, **note: Any) -> Inventory:
        raise NotImplementedError

    def _receiver(self, item: Inventory) -> Inventory | None:
        """The item that the step creates if it is missing."""
        return item

    def _explain(self, refusal: InventoryError) -> Any:
        if not isinstance(refusal, OutOfStock):
            return str(refusal)
        (line,) = refusal.shortages
        key = line.inventory.pk
        self.holders = refusal.orders or sorted(_holds.live(connections[self._using], [key])[key])
        if refusal.orders or not self.holders:
            return str(refusal)
        advice = _(
            "Orders hold another %(units)s. To free those, first amend or cancel the orders."
        )
        return f"{refusal} {advice % {'units': on_hand(line.inventory) - line.available}}"

    def _set(self, **values: Any) -> None:
        self.data = {**dict(self.data.items()), **values}

    def _start_again(self) -> Any:
        self._set(submission=uuid4())
        return _(
            "This form was already sent with other values, and those were recorded. "
            "Send it again to record these as well."
        )


class RestockForm(StepForm):
    route, verb, heading = "restock", _("Restock"), _("Restock %(item)s")
    introduction = _("Add units that have arrived. To remove units, write them off.")

    # The page steers people to the write-off form, but a negative number is still accepted.
    quantity = forms.IntegerField(
        label=_("Quantity"), widget=forms.NumberInput({"min": 1}), help_text=_("Units to add.")
    )
    reference = forms.CharField(
        label=_("Reference"),
        max_length=MAX_TEXT_LENGTH,
        required=False,
        help_text=_("Such as a delivery note's number. Each counts once for this item."),
    )
    reason = forms.CharField(
        label=_("Reason"),
        max_length=MAX_NOTE_LENGTH,
        required=False,
        help_text=_("Kept in the log with your name."),
    )

    def summary(self, item: Inventory | None = None) -> str:
        units = self.cleaned_data["quantity"]
        if units < 0:
            return _("Wrote off %(units)s.") % _units(-units, item)
        text = _("Restocked %(item)s by %(units)+d.") if item else _("Restocked by %(units)+d.")
        return text % {"item": item, "units": units}

    def _take(self, item: Inventory, **note: Any) -> Inventory:
        units = self.cleaned_data["quantity"]
        return ledger.restock(item.sku, units, store=item.store, date=item.date, **note)

    def _receiver(self, item: Inventory) -> Inventory | None:
        return item if self.cleaned_data["quantity"] > 0 else None


class WriteOffForm(StepForm):
    route, verb, heading = "write_off", _("Write off"), _("Write off %(item)s")
    introduction = _("Remove units that are damaged or lost.")

    quantity = forms.IntegerField(label=_("Quantity"), min_value=1, help_text=_("Units to remove."))

    def summary(self, item: Inventory | None = None) -> str:
        return _("Wrote off %(units)s.") % _units(self.cleaned_data["quantity"], item)

    def _take(self, item: Inventory, **note: Any) -> Inventory:
        units = self.cleaned_data["quantity"]
        return ledger.restock(item.sku, -units, store=item.store, date=item.date, **note)

    def _receiver(self, item: Inventory) -> None:
        return None


class TransferForm(StepForm):
    route, verb, heading = "transfer", _("Transfer"), _("Transfer %(item)s")
    introduction = _("Move units to another store.")

    store = forms.CharField(label=_("From store"), max_length=MAX_TEXT_LENGTH, required=False)
    target = forms.CharField(
        label=_("To store"),
        max_length=MAX_TEXT_LENGTH,
        required=False,
        help_text=_("Leave it empty for stock that has no store."),
    )
    quantity = forms.IntegerField(label=_("Quantity"), min_value=1, help_text=_("Units to move."))

    def clean_target(self) -> Any:
        values = self.cleaned_data | self._identity
        if values["target"] == values.get("store"):
            raise forms.ValidationError(
                _("The units would stay in the same store. Name the store that they go to.")
            )
        return values["target"]

    def summary(self, item: Inventory | None = None) -> str:
        target = self.cleaned_data["target"] or _("the stock without a store")
        values = _units(self.cleaned_data["quantity"], item) | {"target": target}
        return _("Transferred %(units)s to %(target)s.") % values

    def _take(self, item: Inventory, **note: Any) -> Inventory:
        units, target = self.cleaned_data["quantity"], self.cleaned_data["target"]
        route = {"source": item.store, "target": target, "date": item.date}
        return ledger.transfer(item.sku, units, **route, **note).source

    def _receiver(self, item: Inventory) -> Inventory | None:
        receiver = Inventory(sku=item.sku, store=self.cleaned_data["target"], date=item.date)
        return receiver if _exists(item) else None  # The ledger reports a missing source.


class CountForm(StepForm):
    route, verb, heading = "count", _("Count"), _("Count %(item)s")
    introduction = _(
        "Set the stock to what was on the shelf when you opened this page. "
        "What is sold or delivered after that is allowed for."
    )

    quantity = forms.IntegerField(
        label=_("On the shelf"),
        min_value=0,
        # Or Back would put the old number beside a new mark.
        widget=forms.NumberInput({"autocomplete": "off"}),
        help_text=_("Include the units that orders have frozen."),
    )
    mark = MarkField()

    def __init__(self, data: Any, item: Inventory | None) -> None:
        super().__init__(data, item)
        if not self.is_bound:
            self.initial["mark"] = Mark.now(self._using, item)

    def remark(self) -> str:
        mark = self.fields["mark"].to_python(self["mark"].value())
        if not self._item or not mark or mark.on_hand in (None, on_hand(self._item)):
            return ""
        return str(_("When you opened this page, the stock was %s.") % mark.on_hand)

    def summary(self, item: Inventory | None = None) -> str:
        counted = self.cleaned_data["quantity"]
        text = _("Counted %(units)s.") % _units(counted, item)
        if item and item.changed and (moved := on_hand(item) - counted):
            text += " " + _("Since you opened the form, it has changed by %+d.") % moved
        return text

    def _take(self, item: Inventory, **note: Any) -> Inventory:
        if not (mark := self.cleaned_data["mark"]):
            raise StaleCount(_("This form does not say when it was opened."))
        name = Name(_input.text(item.sku, "SKU"), _input.store(item.store), _input.date(item.date))
        counts = {name: _input.quantity(self.cleaned_data["quantity"], name, may_be_zero=True)}
        return run_with_room(self._using, _counts.count, counts, _input.note(**note), mark)[name]

    def _explain(self, refusal: InventoryError) -> Any:
        if isinstance(refusal, StaleCount | CountTooLow):
            return self._count_again(refusal)
        return super()._explain(refusal)

    def _start_again(self) -> Any:
        return self._count_again(_("This form was already sent with another number."))

    def _count_again(self, cause: object) -> str:
        self._set(submission=uuid4(), quantity="", mark=Mark.now(self._using, self._item))
        return f"{cause} {_('Count the shelf again, as it is now.')}"


FORMS = (RestockForm, WriteOffForm, TransferForm, CountForm)


def _units(number: int, item: Inventory | None) -> dict[str, Any]:
    of_item = _("%(number)s of %(item)s") % {"number": number, "item": item}
    return {"units": of_item if item else number}


def _exists(item: Inventory) -> bool:
    stock = Inventory.objects.using(router.db_for_write(Inventory))
    return stock.filter(sku=item.sku, store=item.store, date_key=item.date or UNDATED).exists()
