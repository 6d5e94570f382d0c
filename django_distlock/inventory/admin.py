"""Admin pages. They only read, but for forms that go through the ledger."""

from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async
from django.contrib import admin, messages
from django.contrib.admin.helpers import AdminForm
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied
from django.core.handlers.asgi import ASGIRequest
from django.db.models import Model, QuerySet
from django.http import (
    Http404,
    HttpRequest,
    HttpResponse,
    HttpResponseRedirect,
    QueryDict,
    StreamingHttpResponse,
)
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext_lazy as _

from django_distlock.inventory import _filters, _removal
from django_distlock.inventory._forms import FORMS, StepForm
from django_distlock.inventory._sheets import exports
from django_distlock.inventory._upload import UploadForm
from django_distlock.inventory.exceptions import InventoryError
from django_distlock.inventory.models import COUNTERS, Inventory, InventoryOperation, Reservation

__all__ = ["InventoryAdmin", "InventoryOperationAdmin", "ReservationAdmin"]

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = admin.ModelAdmin

Kind = InventoryOperation.Kind

_LINKED_ORDERS = 20
_POPUP = ("_popup", "_to_field")


async def _one_by_one(pages: Iterator[str]) -> AsyncIterator[str]:
    """Under ASGI, Django would read all of a plain iterator before it sent any."""
    while page := await sync_to_async(lambda: next(pages, ""))():
        yield page


class _ReadOnlyAdmin(_ModelAdmin):
    _file_name: str

    class Media:
        css = {"all": ["distlock_inventory/admin.css"]}

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        hidden = () if self._may_view(request, InventoryOperation) else ("log",)
        return [name for name in super().get_fields(request, obj) if name not in hidden]

    def get_urls(self) -> list[URLPattern]:
        return [self._path("export/", "export", self._export_view), *super().get_urls()]

    def _path(self, route: str, name: str, view: Callable[..., Any]) -> URLPattern:
        name = f"{self.opts.app_label}_{self.opts.model_name}_{name}"
        return path(route, self.admin_site.admin_view(view), name=name)

    def _export_view(self, request: HttpRequest) -> HttpResponse | StreamingHttpResponse:
        """All the pages of the list, with its search and its filters."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        try:
            rows = self.get_changelist_instance(request).queryset
        except IncorrectLookupParameters:
            return HttpResponseRedirect(f"{self._url(self.model, 'changelist')}?e=1")
        # The mark tells Excel that it is UTF-8.
        pages = chain(
            "\ufeff", exports.as_csv(rows.using(rows.db), timezone.get_current_timezone())
        )
        return StreamingHttpResponse(
            _one_by_one(pages) if isinstance(request, ASGIRequest) else pages,
            content_type="text/csv; charset=utf-8",
            headers={"Content-Disposition": f'attachment; filename="{self._file_name}"'},
        )

    def _may_view(self, request: HttpRequest, model: type[Model]) -> bool:
        site = self.admin_site
        return site.is_registered(model) and site.get_model_admin(model).has_view_permission(
            request
        )

    def _url(self, model: type[Model], view: str, *args: object) -> str:
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}"
        return reverse(name, args=args, current_app=self.admin_site.name)

    @admin.display(description=_("Log"))
    def log(self, record: Inventory | Reservation) -> str:
        if not self.admin_site.is_registered(InventoryOperation):
            return self.get_empty_value_display()
        url = self._url(InventoryOperation, "changelist")
        field = "inventory" if isinstance(record, Inventory) else "reservation"
        return format_html(
            '<a href="{}?{}__id__exact={}">{}</a>', url, field, record.pk, _("Show entries")
        )


@admin.register(Inventory)
class InventoryAdmin(_ReadOnlyAdmin):
    _file_name = "stock.csv"
    list_display = ["sku", "store", "date", "bar", "available", "frozen", "used", "quantity"]
    list_filter = [_filters.AvailabilityFilter, ("store", _filters.StoreFilter), "date"]
    search_fields = ["sku", "store"]
    ordering = ["sku", "store", "date_key"]
    fields = readonly_fields = ("sku", "store", "date", "bar", *COUNTERS, "log")

    @admin.display(description=_("Stock"))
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
            _("%(available)s available, %(frozen)s frozen, %(used)s used") % vars(item),
            format_html_join("", '<rect class="{}" x="{}" width="{}" height="1"/>', parts),
        )

    def has_restock_permission(self, request: HttpRequest) -> bool:
        """Whether the user may restock, write off, transfer, count and upload.

        By default, that takes Django's permission to change stock items.
        """
        return _ModelAdmin.has_change_permission(self, request)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Only for one item at a time, with no history, and to which nothing refers."""
        is_allowed = obj is not None and _ModelAdmin.has_delete_permission(self, request, obj)
        return is_allowed and _removal.is_unused(obj)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        (item,) = objs
        entries = InventoryOperation._meta.verbose_name_plural
        text = _("%(item)s, with %(units)s available") % {"item": item, "units": item.available}
        counts = {self.opts.verbose_name_plural: 1, entries: item.operations.count()}
        return [text], counts, set(), []

    def delete_model(self, request: HttpRequest, obj: Inventory) -> None:
        _removal.remove(obj)

    def delete_view(
        self, request: HttpRequest, object_id: str, extra_context: Any = None
    ) -> HttpResponse:
        try:
            if self.get_object(request, unquote(object_id)):
                return super().delete_view(request, object_id, extra_context)
            self.message_user(request, _("That stock item is gone."), messages.WARNING)
        except InventoryError as refusal:
            self.message_user(request, str(refusal), messages.ERROR)
        return HttpResponseRedirect(self._url(self.model, "changelist"))

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        context = {"title": _("Stock"), "steps": self._steps(request)}
        return super().changelist_view(request, context | (extra_context or {}))

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kw: Any) -> Any:
        context["steps"] = self._steps(request, context["original"].pk)
        return super().render_change_form(request, context, *args, **kw)

    def get_urls(self) -> list[URLPattern]:
        steps = [
            self._path(f"{start}{form.route}/", form.route, partial(self._step_view, form))
            for form in FORMS
            for start in ("", "<path:object_id>/")
        ]
        return [*steps, self._path("upload/", "upload", self._upload_view), *super().get_urls()]

    def _steps(self, request: HttpRequest, *key: int) -> list[tuple[Any, str]]:
        if not self.has_restock_permission(request):
            return []
        steps = [(form.verb, self._url(self.model, form.route, *key)) for form in FORMS]
        return steps if key else [*steps, (UploadForm.verb, self._url(self.model, "upload"))]

    def _step_view(
        self, form_class: type[StepForm], request: HttpRequest, object_id: str | None = None
    ) -> HttpResponse:
        if not self.has_restock_permission(request):
            raise PermissionDenied
        item = self.get_object(request, unquote(object_id)) if object_id else None
        if object_id and item is None:
            raise Http404(_("There is no such stock item."))
        form = form_class(request.POST if request.method == "POST" else None, item)
        if result := form.save(request.user):
            self._report(request, form, result)
            return self._back_to_the_list(request)
        title = form.heading % {"item": item} if item else form.verb
        orders = self._links_to(request, form.holders[:_LINKED_ORDERS])
        return self._render(request, "step", form, title=title, item=item, orders=orders)

    def _upload_view(self, request: HttpRequest) -> HttpResponse:
        if not self.has_restock_permission(request):
            raise PermissionDenied
        form = UploadForm(*(request.POST, request.FILES) if request.POST else (None, None))
        if not form.save(request.user):
            return self._render(request, "upload", form, title=_("Upload a sheet"))
        if form.changed:
            self.message_user(request, f"{_('Loaded.')} {form.plan}", messages.SUCCESS)
        else:  # After a double click, this is the only answer that the user sees.
            text = _("“%s” is in the log already, and counts only once.")
            self.message_user(request, text % form.cleaned_data["reference"], messages.WARNING)
        return self._back_to_the_list(request)

    def _links_to(self, request: HttpRequest, references: list[str]) -> list[tuple[str, str]]:
        if not references or not self._may_view(request, Reservation):
            return []
        orders = self.admin_site.get_model_admin(Reservation).get_queryset(request)
        return [
            (order.reference, self._url(Reservation, "change", order.pk))
            for order in orders.filter(reference__in=references).order_by("reference")
        ]

    def _back_to_the_list(self, request: HttpRequest) -> HttpResponse:
        """With its filters, and as a popup if it was one."""
        query = QueryDict(request.GET.get("_changelist_filters"), mutable=True)
        for name in request.GET.keys() & _POPUP:
            query[name] = request.GET[name]
        url = self._url(self.model, "changelist")
        return HttpResponseRedirect(f"{url}?{query.urlencode()}" if query else url)

    def _render(self, request: HttpRequest, page: str, form: Any, **more: Any) -> HttpResponse:
        fieldsets: Any = [(None, {"fields": [field.name for field in form.visible_fields()]})]
        context = {
            **self.admin_site.each_context(request),
            "opts": self.opts,
            "is_popup": "_popup" in request.GET,
            "has_view_permission": self.has_view_permission(request),
            "form": form,
            "adminform": AdminForm(form, fieldsets, {}),
            "errors": form.errors,
            "media": self.media + form.media,
        }
        request.current_app = self.admin_site.name
        template = f"admin/distlock_inventory/inventory/{page}.html"
        return TemplateResponse(request, template, context | more)

    def _report(self, request: HttpRequest, form: StepForm, item: Inventory) -> None:
        summary, level = form.summary(item), messages.SUCCESS
        if item.changed:
            self.log_change(
                request, item, f"{form.summary()} {form.cleaned_data['reason']}".strip()
            )
        elif reference := form.cleaned_data.get("reference"):
            summary = _(
                "“%(reference)s” was already in the log of %(item)s, and counts only once."
            ) % {"reference": reference, "item": item}
            level = messages.WARNING
        else:  # After a double click, this is the only answer that the user sees.
            summary += f" {_('It was already in the log, and counts only once.')}"
        available = _("Now available: %(units)s.") % {"units": item.available}
        self.message_user(request, f"{summary} {available}", level)


@admin.register(Reservation)
class ReservationAdmin(_ReadOnlyAdmin):
    _file_name = "orders.csv"
    list_display = ["reference", "state", "overdue", "created_at", "expires_at"]
    list_filter = ["state", ("created_at", _filters.PeriodFilter)]
    search_fields = ["reference"]
    fields = readonly_fields = (
        *("reference", "state", "created_at", "expires_at"),
        *("ordered", "still_frozen", "left_to_refund", "log"),
    )

    @admin.display(description=_("Hold"))
    def overdue(self, order: Reservation) -> str:
        return str(_("Overdue")) if order.is_overdue else self.get_empty_value_display()

    @admin.display(description=_("Lines"))
    def ordered(self, order: Reservation) -> str:
        return self._listed(order.lines())

    @admin.display(description=_("Still frozen"))
    def still_frozen(self, order: Reservation) -> str:
        return self._listed(order.held())

    @admin.display(description=_("Refundable"))
    def left_to_refund(self, order: Reservation) -> str:
        return self._listed(order.refundable())

    def _listed(self, lines: dict[Inventory, int]) -> str:
        listed = format_html_join("", "<div>{1} &times; {0}</div>", lines.items())
        return listed or self.get_empty_value_display()


@admin.register(InventoryOperation)
class InventoryOperationAdmin(_ReadOnlyAdmin):
    _file_name = "log.csv"
    fields = (
        *("created_at", "step", "inventory", "quantity", "counted", "counted_at"),
        *("reservation", "reference", "reason", "user"),
    )
    list_display = ["created_at", "step", "inventory", "units", "order", "details"]
    list_filter = [_filters.StepFilter, ("created_at", _filters.PeriodFilter)]
    list_select_related = ()  # With a join, MariaDB sorts the whole log to find one page.
    search_fields = ["inventory__sku", "reservation__reference", "reference", "reason", "user"]
    show_full_result_count = False

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).prefetch_related("inventory", "reservation")

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        """Django links a foreign key even for a user who may not follow it."""
        plain = {"inventory": (Inventory, "item"), "reservation": (Reservation, "order")}
        names = {key: name for key, (to, name) in plain.items() if not self._may_view(request, to)}
        return [names.get(name, name) for name in super().get_fields(request, obj)]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"title": _("Log")} | (extra_context or {}))

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [*super().get_readonly_fields(request, obj), "step", "item", "order"]

    @admin.display(description=_("Step"), ordering="kind")
    def step(self, entry: InventoryOperation) -> str:
        is_write_off = entry.kind == Kind.RESTOCK and entry.quantity < 0
        return str(_("Write-off")) if is_write_off else entry.get_kind_display()

    @admin.display(description=_("Units"), ordering="quantity")
    def units(self, entry: InventoryOperation) -> int:
        return entry.quantity

    @admin.display(description=_("Item"))
    def item(self, entry: InventoryOperation) -> str:
        return str(entry.inventory)

    @admin.display(description=_("Order"), ordering="reservation")
    def order(self, entry: InventoryOperation) -> str:
        return str(entry.reservation or "")

    @admin.display(description=_("Details"))
    def details(self, entry: InventoryOperation) -> str:
        is_generated = entry.reference.startswith(("admin:", "auto:"))
        parts = [
            "" if is_generated else entry.reference,
            "" if entry.counted is None else _("%(units)s on the shelf") % {"units": entry.counted},
            entry.reason,
            entry.user and _("by %(user)s") % {"user": entry.user},
        ]
        return " · ".join(filter(None, parts))
