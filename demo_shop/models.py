import uuid
from decimal import Decimal
from functools import cached_property

from django.db import models
from django.urls import reverse

from django_distlock.inventory.models import Inventory, Reservation


class Product(models.Model):
    sku = models.CharField("SKU", primary_key=True, max_length=200)
    name = models.CharField(max_length=200)
    description = models.CharField(max_length=200, blank=True)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    picture = models.SlugField(default="parcel", db_index=False)
    stock = models.OneToOneField(Inventory, models.PROTECT, related_name="+")

    class Meta:
        ordering = ["stock_id"]

    def __str__(self) -> str:
        return self.name

    @property
    def picture_path(self) -> str:
        return f"demo_shop/products/{self.picture}.svg"


class Cart(models.Model):
    """A visitor's one cart. It is read, changed and saved whole, so only under its lock."""

    visitor = models.UUIDField(primary_key=True)
    quantities = models.JSONField(default=dict, help_text="By SKU.")
    reference = models.UUIDField(default=uuid.uuid4, help_text="Of the order that it would become.")

    def __str__(self) -> str:
        return f"Cart of {self.visitor}"

    def replace(self, quantities: dict[str, int]) -> None:
        """New contents get a new reference, so a stale page cannot order what it did not show."""
        self.quantities = {sku: quantity for sku, quantity in quantities.items() if quantity}
        self.reference = uuid.uuid4()
        self.save()

    @cached_property
    def lines(self) -> list["OrderLine"]:
        """The unsaved lines of that order, at today's prices."""
        products = Product.objects.select_related("stock").filter(sku__in=self.quantities)
        return [
            OrderLine(product=product, quantity=self.quantities[product.sku], price=product.price)
            for product in products
        ]

    @property
    def total(self) -> Decimal:
        return sum((line.total for line in self.lines), Decimal())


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
