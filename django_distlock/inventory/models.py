"""The ledger's records. Read them freely; write them through `ledger`."""

import datetime
from typing import Any, NoReturn

from django.db import models
from django.db.models import F, Q, Value
from django.db.models.functions import Coalesce
from django.utils import timezone

from .exceptions import ReadOnlyRecord
from .fields import ExactCharField

__all__ = ["Inventory", "InventoryOperation", "Reservation"]

MAX_TEXT_LENGTH = 200
UNDATED = datetime.date.min
COUNTERS = ("quantity", "available", "frozen", "used")


def _saves_only(options: dict[str, Any], *fields: str) -> bool:
    named = options.get("update_fields")
    return bool(named) and set(named or ()) <= set(fields)


class Inventory(models.Model):
    """The stock of one SKU in one store, optionally on one date."""

    sku = ExactCharField("SKU", max_length=MAX_TEXT_LENGTH)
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

    changed = False
    """Whether the `restock` that returned this instance did anything."""

    class Meta:
        verbose_name = "stock item"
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
        FROZEN = "frozen"
        DEDUCTED = "deducted"
        REFUNDED = "refunded"
        UNFROZEN = "unfrozen"
        EXPIRED = "expired"

    reference = ExactCharField(max_length=MAX_TEXT_LENGTH, unique=True)
    state = models.CharField(max_length=10, choices=State)
    created_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True, blank=True)

    changed = False
    """Whether the step that returned this instance did anything; false for a repeat."""

    class Meta:
        indexes = [models.Index(fields=["state", "expires_at"], name="distlock_reservation_due")]

    def __str__(self) -> str:
        return self.reference

    def save(self, **options: Any) -> None:
        if not _saves_only(options, "expires_at"):
            raise ReadOnlyRecord(
                "An order changes only through the ledger, "
                "except for save(update_fields=['expires_at'])."
            )
        super().save(**options)

    @property
    def is_overdue(self) -> bool:
        """Whether it still holds stock that `expire` or another buyer may now free."""
        if self.state != self.State.FROZEN or self.expires_at is None:
            return False
        return self.expires_at <= timezone.now()

    def lines(self) -> dict[Inventory, int]:
        """What was ordered."""
        return self._net({InventoryOperation.Kind.FREEZE: 1})

    def refundable(self) -> dict[Inventory, int]:
        """What was paid for and has not come back."""
        return self._net({InventoryOperation.Kind.DEDUCT: 1, InventoryOperation.Kind.REFUND: -1})

    def _net(self, signs: dict[str, int]) -> dict[Inventory, int]:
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
        RESTOCK = "restock"
        FREEZE = "freeze"
        DEDUCT = "deduct"
        UNFREEZE = "unfreeze"
        EXPIRE = "expire"
        REFUND = "refund"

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

    objects = _LogQuerySet.as_manager()

    class Meta:
        verbose_name = "log entry"
        verbose_name_plural = "log"
        base_manager_name = "objects"
        indexes = [models.Index(fields=["inventory", "reference"], name="distlock_operation_stock")]
        constraints = [
            models.UniqueConstraint(
                fields=["reservation", "kind", "reference", "inventory"],
                name="distlock_operation_once",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.quantity}"

    save = delete = _refuse
