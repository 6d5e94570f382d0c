from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from demo_shop.models import Cart, Order, OrderLine, Product
from django_distlock.admin import LockedAdminMixin

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
    TabularInline = admin.TabularInline[Any, Any]
else:
    ModelAdmin, TabularInline = admin.ModelAdmin, admin.TabularInline


@admin.register(Product)
class ProductAdmin(LockedAdminMixin, ModelAdmin):
    list_display = ["name", "sku", "price"]
    raw_id_fields = ["stock"]
    search_fields = ["name", "sku"]

    def get_readonly_fields(self, request: HttpRequest, obj: object = None) -> list[str]:
        return ["sku"] if obj else []  # Saving under a new key would make a second product.


class ReadOnlyAdmin(ModelAdmin):
    """An edit here would bypass the cart's lock and the ledger."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False


class StatusFilter(admin.SimpleListFilter):
    title = parameter_name = "status"

    def lookups(self, request: HttpRequest, model_admin: object) -> list[tuple[str, str]]:
        return list(Order.STATUSES.items())

    def queryset(self, request: HttpRequest, queryset: QuerySet[Order]) -> QuerySet[Order]:
        return queryset.filter(reservation__state=self.value()) if self.value() else queryset


class LineInline(TabularInline):
    model = OrderLine
    fields = ["product", "quantity", "price", "total"]
    readonly_fields = ["total"]

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return True  # To whoever may see the order.


@admin.register(Order)
class OrderAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "status", "total", "email", "receipt_sent_at"]
    list_filter = [StatusFilter]
    search_fields = ["^reference", "email", "lines__product__name"]
    search_help_text = "By order number, e-mail address or product."
    fields = ["reference", "status", "total", "email", "receipt_sent_at", "reservation"]
    inlines = [LineInline]
    list_select_related = ["reservation"]
    view_on_site = False  # The page is the visitor's alone.


admin.site.register(Cart, ReadOnlyAdmin)
