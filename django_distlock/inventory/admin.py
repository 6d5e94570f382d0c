"""Admin pages. They only read, but for a restock form that goes through the ledger."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import AdminForm
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html, format_html_join

from ._forms import RestockForm
from .exceptions import InventoryError
from .models import COUNTERS, Inventory, InventoryOperation, Reservation

__all__ = ["InventoryAdmin", "InventoryOperationAdmin", "ReservationAdmin"]

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = admin.ModelAdmin


class _ReadOnlyAdmin(_ModelAdmin):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def _url(self, model: type[Model], view: str) -> str:
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}"
        return reverse(name, current_app=self.admin_site.name)

    @admin.display(description="Log")
    def log(self, record: Inventory | Reservation) -> str:
        if not self.admin_site.is_registered(InventoryOperation):
            return self.get_empty_value_display()
        url = self._url(InventoryOperation, "changelist")
        field = "inventory" if isinstance(record, Inventory) else "reservation"
        return format_html('<a href="{}?{}__id__exact={}">Show entries</a>', url, field, record.pk)


class _AvailabilityFilter(admin.SimpleListFilter):
    title = "availability"
    parameter_name = "availability"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Iterable[tuple[str, str]]:
        return [("available", "In stock"), ("none", "Sold out"), ("frozen", "With holds")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        conditions = {
            "available": {"available__gt": 0},
            "none": {"available": 0},
            "frozen": {"frozen__gt": 0},
        }
        return queryset.filter(**conditions.get(self.value() or "", {}))


@admin.register(Inventory)
class InventoryAdmin(_ReadOnlyAdmin):
    list_display = ["sku", "store", "date", "bar", "available", "frozen", "used", "quantity"]
    list_filter = [_AvailabilityFilter, "store", "date"]
    search_fields = ["sku", "store"]
    ordering = ["sku", "store", "date_key"]
    fields = readonly_fields = ("sku", "store", "date", "bar", *COUNTERS, "log")

    class Media:
        css = {"all": ["distlock_inventory/admin.css"]}

    @admin.display(description="Stock")
    def bar(self, item: Inventory) -> str:
        # SVG, since a content security policy may forbid style attributes.
        parts = [
            ("available", 0, item.available),
            ("frozen", item.available, item.frozen),
            ("used", item.available + item.frozen, item.used),
        ]
        return format_html(
            '<svg class="stock-bar" role="img" viewBox="0 0 {} 1" preserveAspectRatio="none">'
            "<title>{}</title>{}</svg>",
            item.quantity or 1,
            ", ".join(f"{width} {name}" for name, _, width in parts),
            format_html_join("", '<rect class="{}" x="{}" width="{}" height="1"/>', parts),
        )

    def has_restock_permission(self, request: HttpRequest) -> bool:
        """By default, Django's permission to change stock items."""
        return _ModelAdmin.has_change_permission(self, request)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        context = {"title": "Stock", "can_restock": self.has_restock_permission(request)}
        return super().changelist_view(request, context | (extra_context or {}))

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kw: Any) -> Any:
        context["can_restock"] = self.has_restock_permission(request)
        return super().render_change_form(request, context, *args, **kw)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self._restock_view)
        name = f"{self.opts.app_label}_{self.opts.model_name}_restock"
        return [
            path("restock/", view, name=name),
            path("<path:object_id>/restock/", view, name=name),
            *super().get_urls(),
        ]

    def _restock_view(self, request: HttpRequest, object_id: str | None = None) -> HttpResponse:
        if not self.has_restock_permission(request):
            raise PermissionDenied
        item = self.get_object(request, unquote(object_id)) if object_id else None
        if object_id and item is None:
            raise Http404("There is no such stock item.")
        form = RestockForm(request.POST if request.method == "POST" else None, item)
        if form.is_valid():
            try:
                self._report(request, form.save(), form.cleaned_data["quantity"])
            except InventoryError as refusal:
                form.add_error(None, str(refusal))
            else:
                return HttpResponseRedirect(self._url(self.model, "changelist"))
        fieldsets: Any = [(None, {"fields": list(form.fields)})]
        context = {
            **self.admin_site.each_context(request),
            "title": f"Restock {item}" if item else "Restock",
            "original": "Restock",
            "item": item,
            "opts": self.opts,
            "has_view_permission": self.has_view_permission(request),
            "adminform": AdminForm(form, fieldsets, {}),  # type: ignore[arg-type]
            "errors": form.errors,
            "media": self.media + form.media,
        }
        request.current_app = self.admin_site.name
        return TemplateResponse(request, "admin/distlock_inventory/inventory/restock.html", context)

    def _report(self, request: HttpRequest, item: Inventory, quantity: int) -> None:
        if item.changed:
            self.log_change(request, item, f"Restocked by {quantity:+}.")
            text = f"Restocked {item} by {quantity:+}. Now available: {item.available}."
            self.message_user(request, text, messages.SUCCESS)
        else:
            self.message_user(request, f"This restock of {item} was already in.", messages.WARNING)


@admin.register(Reservation)
class ReservationAdmin(_ReadOnlyAdmin):
    list_display = ["reference", "state", "overdue", "created_at", "expires_at"]
    list_filter = ["state", "created_at"]
    search_fields = ["reference"]
    fields = readonly_fields = ("reference", "state", "created_at", "expires_at", "ordered", "log")

    @admin.display(description="Hold")
    def overdue(self, order: Reservation) -> str:
        return "Overdue" if order.is_overdue else self.get_empty_value_display()

    @admin.display(description="Lines")
    def ordered(self, order: Reservation) -> str:
        lines = format_html_join("", "<div>{1} &times; {0}</div>", order.lines().items())
        return lines or self.get_empty_value_display()


@admin.register(InventoryOperation)
class InventoryOperationAdmin(_ReadOnlyAdmin):
    fields = ("created_at", "kind", "inventory", "quantity", "reservation", "reference")
    list_display = fields
    list_filter = ["kind", "created_at"]
    list_select_related = ["inventory", "reservation"]
    search_fields = ["inventory__sku", "reservation__reference", "reference"]
    show_full_result_count = False
