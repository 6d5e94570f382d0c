from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.http import HttpRequest

from demo_shop.models import Cart, Order, Product

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin


@admin.register(Product)
class ProductAdmin(ModelAdmin):
    list_display = ["name", "sku", "price"]
    raw_id_fields = ["stock"]


class ReadOnlyAdmin(ModelAdmin):
    """An edit here would bypass the cart's lock and the ledger."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False


@admin.register(Order)
class OrderAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "status", "total", "email", "receipt_sent_at"]
    list_select_related = ["reservation"]
    view_on_site = False  # The page is the visitor's alone.


admin.site.register(Cart, ReadOnlyAdmin)
