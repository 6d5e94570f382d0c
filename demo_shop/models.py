import uuid
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path

from django.core.validators import MinValueValidator
from django.db import models
from django.urls import reverse
from django.utils.timezone import now

from django_distlock.inventory import ledger
from django_distlock.inventory.models import Inventory, Reservation
from django_distlock.orm import require_lock

EXAMPLE_EMAIL = "you@example.com"


def pictures() -> list[tuple[str, str]]:
    files = Path(__file__).parent.glob("static/demo_shop/products/*.svg")
    return sorted((file.stem, file.stem) for file in files)


def free_overdue_holds() -> None:
    """Before a page shows stock or orders. The task that does this is late, or needs Redis."""
    if Reservation.objects.filter(state=Reservation.State.FROZEN, expires_at__lte=now()).exists():
        ledger.expire()


class Product(models.Model):
    sku = models.CharField("SKU", primary_key=True, max_length=200)
    name = models.CharField(max_length=200)
    description = models.CharField(max_length=200, blank=True)
    price = models.DecimalField(max_digits=8, decimal_places=2, validators=[MinValueValidator(0)])
    picture = models.SlugField(default="parcel", choices=pictures, db_index=False)
    stock = models.OneToOneField(Inventory, models.PROTECT, related_name="+")

    class Meta:
        ordering = ["stock_id"]

    def __str__(self) -> str:
        return self.name

    @property
    def picture_path(self) -> str:
        return f"demo_shop/products/{self.picture}.svg"


@dataclass
class CartLine:
    product: Product
    quantity: int
    price: Decimal
    price_when_added: Decimal

    @property
    def total(self) -> Decimal:
        return self.price * self.quantity

    @property
    def is_short(self) -> bool:
        """Only a warning. The ledger decides, when the order is placed."""
        return self.quantity > self.product.stock.available


@require_lock
class Cart(models.Model):
    """A visitor's one cart. It is read, changed and saved whole, so only under its lock."""

    visitor = models.UUIDField(primary_key=True)
    quantities = models.JSONField(default=dict, help_text="By SKU.")
    as_added = models.JSONField(default=dict, null=True, help_text="Names and prices, by SKU.")
    email = models.CharField(max_length=254, db_default=EXAMPLE_EMAIL, default=EXAMPLE_EMAIL)
    reference = models.UUIDField(default=uuid.uuid4, help_text="New at each change.")

    def __str__(self) -> str:
        return f"Cart of {self.visitor}"

    def replace(self, quantities: dict[str, int]) -> None:
        quantities = {sku: quantity for sku, quantity in quantities.items() if quantity}
        if quantities == self.quantities:
            return
        added = quantities.keys() - self.quantities.keys()
        self.quantities, self.reference = quantities, uuid.uuid4()
        if added:
            vars(self).pop("products", None)  # Read them again.
        known = {sku: [each.name, str(each.price)] for sku, each in self.products.items()}
        known |= self.as_added or {}
        self.as_added = {sku: known[sku] for sku in quantities if sku in known}
        self.save()

    def keep_email(self, email: str) -> None:
        if email != self.email:
            self.email = email
            self.save()

    @cached_property
    def products(self) -> dict[str, Product]:
        """Read once, so that a request checks and charges the same prices."""
        found = Product.objects.select_related("stock").filter(sku__in=self.quantities)
        return {product.sku: product for product in found}

    @property
    def lines(self) -> list[CartLine]:
        """What can be ordered, at today's prices."""
        was = {sku: Decimal(price) for sku, (_, price) in (self.as_added or {}).items()}
        return [
            CartLine(product, self.quantities[sku], product.price, was.get(sku, product.price))
            for sku, product in self.products.items()
            if sku in self.quantities
        ]

    @property
    def withdrawn(self) -> dict[str, str]:
        """The names, by SKU, of what the shop has stopped selling since it was added."""
        names = {sku: name for sku, (name, _) in (self.as_added or {}).items()}
        return {sku: names.get(sku, sku) for sku in self.quantities if sku not in self.products}

    @property
    def total(self) -> Decimal:
        return sum((line.total for line in self.lines), Decimal())

    @property
    def order_reference(self) -> uuid.UUID:
        """It changes with the contents and prices, so a page can order only what it showed."""
        prices = [(line.product.sku, str(line.price)) for line in self.lines]
        return uuid.uuid5(self.reference, repr(prices))


class Order(models.Model):
    """Its state is its reservation's, so the shop and the ledger cannot disagree."""

    STATUSES: dict[str, str] = {
        Reservation.State.FROZEN: "Awaiting payment",
        Reservation.State.DEDUCTED: "Paid",
        Reservation.State.REFUNDED: "Refunded",
        Reservation.State.UNFROZEN: "Cancelled",
        Reservation.State.EXPIRED: "Expired",
    }

    reference = models.UUIDField(primary_key=True)
    visitor = models.UUIDField(db_index=True)
    email = models.EmailField()
    total = models.DecimalField(max_digits=20, decimal_places=2)
    reservation = models.OneToOneField(Reservation, models.PROTECT, related_name="+")
    receipt_sent_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-reservation_id"]

    def __str__(self) -> str:
        return self.reference.hex[:8].upper()

    def get_absolute_url(self) -> str:
        return reverse("order", args=[self.reference])

    @property
    def status(self) -> str:
        return self.STATUSES[self.reservation.state]

    def lines_with_products(self) -> "models.QuerySet[OrderLine]":
        return self.lines.select_related("product").order_by("pk")


class OrderLine(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="lines")
    product = models.ForeignKey(Product, models.PROTECT, related_name="+")
    quantity = models.PositiveIntegerField()
    price = models.DecimalField(max_digits=8, decimal_places=2)

    def __str__(self) -> str:
        return f"{self.quantity} x {self.product}"

    @property
    def total(self) -> Decimal:
        return self.price * self.quantity


class FlashSale(models.Model):
    """One run of one checkout. Its stock is its own, and no product's."""

    left = models.IntegerField(help_text="The counter of the two read-then-write checkouts.")
    stock = models.OneToOneField(Inventory, models.PROTECT, related_name="+")

    def __str__(self) -> str:
        return f"Flash sale {self.pk}"


class FlashPurchase(models.Model):
    sale = models.ForeignKey(FlashSale, models.CASCADE, related_name="purchases")

    def __str__(self) -> str:
        return f"Purchase {self.pk}"
