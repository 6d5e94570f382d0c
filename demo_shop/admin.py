from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from demo_shop.models import Cart, Order, OrderLine, Product, free_overdue_holds
from django_distlock.admin import LockedAdminMixin
from django_distlock.inventory.models import Inventory, Reservation

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
    TabularInline = admin.TabularInline[Any, Any]
else:
    ModelAdmin, TabularInline = admin.ModelAdmin, admin.TabularInline


def may_view(request: HttpRequest, model: type[Model]) -> bool:
    """Django links to a related row without asking this."""
    return admin.site.get_model_admin(model).has_view_permission(request)


@admin.register(Product)
class ProductAdmin(LockedAdminMixin, ModelAdmin):
    list_display = ["name", "sku", "price"]
    raw_id_fields = ["stock"]
    search_fields = ["name", "sku"]

    def get_readonly_fields(self, request: HttpRequest, obj: object = None) -> list[str]:
        return ["sku"] if obj else []  # Saving under a new key would make a second product.

    def get_exclude(self, request: HttpRequest, obj: Product | None = None) -> list[str]:
        return ["stock"] if obj and not may_view(request, Inventory) else []

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if may_view(request, Inventory):
            return super().formfield_for_foreignkey(db_field, request, **kwargs)
        unused = Inventory.objects.exclude(pk__in=Product.objects.values("stock"))
        return db_field.formfield(queryset=unused)  # A menu, in place of the lookup's popup.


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
    readonly_fields = ["name", "total"]

    def get_fields(self, request: HttpRequest, obj: object = None) -> Any:
        return ["product" if may_view(request, Product) else "name", "quantity", "price", "total"]

    @admin.display(description="product")
    def name(self, line: OrderLine) -> str:
        return line.product.name

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return True  # To whoever may see the order.


@admin.register(Order)
class OrderAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "status", "total", "email", "receipt_sent_at"]
    list_filter = [StatusFilter]
    search_fields = ["^reference", "email", "lines__product__name"]
    search_help_text = "By order number, e-mail address or product."
    inlines = [LineInline]
    list_select_related = ["reservation"]
    view_on_site = False  # The page is the visitor's alone.

    def get_fields(self, request: HttpRequest, obj: object = None) -> Any:
        fields = ["reference", "status", "total", "email", "receipt_sent_at"]
        return [*fields, "reservation"] if may_view(request, Reservation) else fields

    def get_queryset(self, request: HttpRequest) -> QuerySet[Order]:
        free_overdue_holds()
        return super().get_queryset(request)


admin.site.register(Cart, ReadOnlyAdmin)
