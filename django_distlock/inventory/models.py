"""The ledger's records. Read them freely; write them through `ledger`."""

import datetime
from collections.abc import Mapping
from typing import Any, NoReturn

from asgiref.sync import sync_to_async
from django.db import models
from django.db.models import F, Q, Value
from django.db.models.functions import Coalesce
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from django_distlock.inventory import _input
from django_distlock.inventory._input import MAX_NOTE_LENGTH, MAX_TEXT_LENGTH, UNDATED, Key
from django_distlock.inventory.exceptions import (
    ReadOnlyRecord,
    UnknownInventory,
)
from django_distlock.inventory.fields import ExactCharField

__all__ = ["Inventory", "InventoryOperation", "Reservation"]

COUNTERS = ("quantity", "available", "frozen", "used")

# How each kind of log entry adds to an order's lines.
ORDERED = {"freeze": 1, "amend": 1}
HELD = {**ORDERED, "deduct": -1, "unfreeze": -1, "expire": -1}
REFUNDABLE = {"deduct": 1, "refund": -1}


def _saves_only(options: dict[str, Any], *fields: str) -> bool:
    named = options.get("update_fields")
    return bool(named) and set(named or ()) <= set(fields)


class _StockQuerySet(models.QuerySet["Inventory"]):
    def between(
        self, sku: Key, start: datetime.date, end: datetime.date, *, store: Key = ""
    ) -> list["Inventory"]:
        """The item of each date in a range, in order. A missing date raises `UnknownInventory`.

        Args:
            sku: What is sold by the day, such as a type of room.
            start: The first date, such as the first night.
            end: The day after the last date, such as the day of departure.
            store: Where it is kept.
        """
        sku, store, days = _input.text(sku, "SKU"), _input.store(store), _input.days(start, end)
        rows = self.filter(sku=sku, store=store, date_key__range=(days[0], days[-1]))
        found = {item.date: item for item in rows}
        if missing := [day for day in days if day not in found]:
            first = Inventory(sku=sku, store=store, date=missing[0])
            others = f", or on {len(missing) - 1} more of the dates" if missing[1:] else ""
            raise UnknownInventory(f"There is no stock of {first}{others}.")
        return [found[day] for day in days]

    async def abetween(
        self, sku: Key, start: datetime.date, end: datetime.date, *, store: Key = ""
    ) -> list["Inventory"]:
        """The async twin of `between`."""
        return await sync_to_async(self.between)(sku, start, end, store=store)


class Inventory(models.Model):
    """The stock of one SKU in one store, optionally on one date."""

    sku = ExactCharField(_("SKU"), max_length=MAX_TEXT_LENGTH)
    store = ExactCharField(max_length=MAX_TEXT_LENGTH, blank=True, default="")
    date = models.DateField(null=True, blank=True)
    # A unique index lets NULLs repeat, and MariaDB has no partial or functional index.
    date_key = models.GeneratedField(
        expression=Coalesce("date", Value(UNDATED)),
        output_field=models.DateField(),
        db_persist=True,
    )
    quantity = models.BigIntegerField(default=0, editable=False)
    available = models.BigIntegerField(default=0, editable=False)
    frozen = models.BigIntegerField(default=0, editable=False)
    used = models.BigIntegerField(default=0, editable=False)

    objects = _StockQuerySet.as_manager()

    changed = False
    """Whether the step that returned this instance was recorded; false for a repeat."""

    class Meta:
        verbose_name = _("stock item")
        constraints = [
            models.UniqueConstraint(
                fields=["sku", "store", "date_key"], name="distlock_inventory_unique"
            ),
            models.CheckConstraint(
                condition=Q(available__gte=0, frozen__gte=0, used__gte=0),
                name="distlock_inventory_not_negative",
            ),
            models.CheckConstraint(
                condition=Q(quantity=F("available") + F("frozen") + F("used")),
                name="distlock_inventory_adds_up",
            ),
        ]

    def __str__(self) -> str:
        store = f" at {self.store}" if self.store else ""
        date = f" on {self.date}" if self.date else ""
        return f"{self.sku}{store}{date}"

    def save(self, **options: Any) -> None:
        """Never write the counters: those of a stale instance would bring sold stock back."""
        if self._state.adding and not any(getattr(self, counter) for counter in COUNTERS):
            options["force_insert"] = True
        elif not _saves_only(options, "sku", "store", "date"):
            raise ReadOnlyRecord(
                "Counters change only through the ledger: use ledger.restock(), "
                "or save(update_fields=...) for sku, store and date."
            )
        super().save(**options)


class Reservation(models.Model):
    """An order, as far as stock is concerned. Its lines are in the log."""

    class State(models.TextChoices):
        FROZEN = "frozen", _("Frozen")
        DEDUCTED = "deducted", _("Deducted")
        REFUNDED = "refunded", _("Refunded")
        UNFROZEN = "unfrozen", _("Unfrozen")
        EXPIRED = "expired", _("Expired")

    reference = ExactCharField(max_length=MAX_TEXT_LENGTH, unique=True)
    state = models.CharField(max_length=10, choices=State)
    created_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True, blank=True)

    changed = False
    """Whether the step that returned this instance was recorded; false for a repeat."""

    class Meta:
        indexes = [models.Index(fields=["state", "expires_at"], name="distlock_reservation_due")]

    def __str__(self) -> str:
        return self.reference

    def save(self, **options: Any) -> None:
        raise ReadOnlyRecord("An order changes only through the ledger, such as ledger.extend().")

    @property
    def is_overdue(self) -> bool:
        """Whether it still holds stock that `expire` or another buyer may now free."""
        if self.state != self.State.FROZEN or self.expires_at is None:
            return False
        return self.expires_at <= timezone.now()

    def lines(self) -> dict[Inventory, int]:
        """What was ordered, as last amended."""
        return self._net(ORDERED)

    def held(self) -> dict[Inventory, int]:
        """What is still frozen."""
        return self._net(HELD)

    def refundable(self) -> dict[Inventory, int]:
        """What was paid for and has not come back."""
        return self._net(REFUNDABLE)

    def _net(self, signs: Mapping[str, int]) -> dict[Inventory, int]:
        totals: dict[Inventory, int] = {}
        operations = self.operations.filter(kind__in=signs).select_related("inventory")
        for operation in operations.order_by("inventory_id"):
            item = operation.inventory
            totals[item] = totals.get(item, 0) + signs[operation.kind] * operation.quantity
        return {item: total for item, total in totals.items() if total}


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise ReadOnlyRecord("Only the ledger adds to the log, and no row is changed or deleted.")


class _LogQuerySet(models.QuerySet["InventoryOperation"]):
    update = bulk_update = bulk_create = _refuse

    def delete(self) -> NoReturn:
        _refuse()

    delete.queryset_only = True  # type: ignore[attr-defined]


class InventoryOperation(models.Model):
    """One line of one step, in the append-only log."""

    class Kind(models.TextChoices):
        RESTOCK = "restock", _("Restock")
        FREEZE = "freeze", _("Freeze")
        DEDUCT = "deduct", _("Deduct")
        UNFREEZE = "unfreeze", _("Unfreeze")
        EXPIRE = "expire", _("Expire")
        REFUND = "refund", _("Refund")
        AMEND = "amend", _("Amend")
        EXTEND = "extend", _("Extend")
        SCRAP = "scrap", _("Scrap")
        TRANSFER = "transfer", _("Transfer")
        COUNT = "count", _("Count")

    # Each foreign key leads one of the indexes below, so it needs none of its own.
    inventory = models.ForeignKey(
        Inventory, models.PROTECT, related_name="operations", db_index=False
    )
    reservation = models.ForeignKey(
        Reservation, models.PROTECT, related_name="operations", db_index=False, null=True
    )
    kind = models.CharField(max_length=10, choices=Kind)
    quantity = models.BigIntegerField()
    reference = ExactCharField(max_length=MAX_TEXT_LENGTH, blank=True, default="")
    created_at = models.DateTimeField()
    counted = models.BigIntegerField(null=True, blank=True)
    counted_at = models.DateTimeField(null=True, blank=True)
    reason = ExactCharField(max_length=MAX_NOTE_LENGTH, blank=True, default="", db_default="")
    # Text, not a foreign key: the log outlives accounts, which may be in another database.
    user = ExactCharField(max_length=MAX_NOTE_LENGTH, blank=True, default="", db_default="")
    user_id = ExactCharField(
        _("user ID"), max_length=MAX_TEXT_LENGTH, blank=True, default="", db_default=""
    )

    objects = _LogQuerySet.as_manager()

    class Meta:
        verbose_name = _("log entry")
        verbose_name_plural = _("log entries")
        base_manager_name = "objects"
        indexes = [models.Index(fields=["inventory", "reference"], name="distlock_operation_stock")]
        constraints = [
            models.UniqueConstraint(
                fields=["reservation", "kind", "reference", "inventory"],
                name="distlock_operation_once",
            ),
        ]

    def __str__(self) -> str:
        if self.kind == self.Kind.RESTOCK and self.quantity < 0:
            return f"write-off {-self.quantity}"
        return f"{self.kind} {self.quantity}"

    save = delete = _refuse


def _translate_default_names() -> None:
    """Afterwards, because a migration would record names that are given to a field or a Meta."""
    names = {
        "store": _("store"),
        "date": _("date"),
        "quantity": _("quantity"),
        "available": _("available"),
        "frozen": _("frozen"),
        "used": _("used"),
        "reference": _("reference"),
        "state": _("state"),
        "created_at": _("created at"),
        "expires_at": _("expires at"),
        "inventory": _("inventory"),
        "reservation": _("reservation"),
        "kind": _("kind"),
        "counted": _("counted"),
        "counted_at": _("counted at"),
        "reason": _("reason"),
        "user": _("user"),
    }
    for model in (Inventory, Reservation, InventoryOperation):
        for field in model._meta.fields:
            field.verbose_name = names.get(field.name, field.verbose_name)
    Inventory._meta.verbose_name_plural = _("stock items")
    Reservation._meta.verbose_name = _("reservation")
    Reservation._meta.verbose_name_plural = _("reservations")


_translate_default_names()
