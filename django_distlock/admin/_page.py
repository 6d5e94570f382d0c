"""What the pages have in common."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.contrib.admin.exceptions import NotRegistered
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.core.paginator import Paginator
from django.forms import Media
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.template.response import TemplateResponse
from django.urls import reverse
from django.views import View

from django_distlock._lock import Holder
from django_distlock.admin._rows import kind_of
from django_distlock.exceptions import LockUnavailable
from django_distlock.models import HeldLock, WaitingCall

Context = dict[str, Any]

OUTAGES = (LockUnavailable, ImproperlyConfigured)


class Page(View):
    model_admin: Any = None  # The ModelAdmin that routes to it, set by as_view().

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if not self.is_allowed():
            raise PermissionDenied
        request.current_app = self.model_admin.admin_site.name
        return super().dispatch(request, *args, **kwargs)

    def is_allowed(self) -> bool:
        return bool(self.model_admin.has_view_permission(self.request))

    def render(self, template: str, context: Context) -> HttpResponse:
        admin = self.model_admin
        common = {
            "request": self.request,
            "opts": admin.opts,
            "cl": {"opts": admin.opts},  # For the breadcrumbs of the admin's own list template.
            "has_view_permission": True,
            "may_act": admin._may_act(self.request),
            "locks_url": self.url_of(HeldLock),
            "calls_url": self.url_of(WaitingCall),
            "refresh_seconds": str(admin.refresh_seconds),
            "media": Media(
                css={"all": ["django_distlock/admin.css"]},
                js=["django_distlock/admin.js"],
            ),
        }
        context = admin.admin_site.each_context(self.request) | common | context
        folder = "admin/django_distlock"
        templates = [
            f"{folder}/{admin.opts.model_name}/{template}.html",
            f"{folder}/{template}.html",
        ]
        return TemplateResponse(self.request, templates, context)

    def url_of(self, model: Any) -> str:
        """Its list, if this site has that and this user may see it."""
        site = self.model_admin.admin_site
        with suppress(NotRegistered):
            if site.get_model_admin(model).has_view_permission(self.request):
                view = f"admin:django_distlock_{model._meta.model_name}_changelist"
                return reverse(view, current_app=site.name)
        return ""

    def page_size(self) -> int:
        size: int = self.model_admin.list_per_page
        if most_fields := settings.DATA_UPLOAD_MAX_NUMBER_FIELDS:
            # A checkbox a row, a field for ticks from other pages, and the CSRF token.
            size = max(1, min(size, most_fields - 2))
        return size

    def paginate(self, items: Any) -> Context:
        paginator = Paginator(items, self.page_size())
        # Rows come and go, so a page past the end shows the last one.
        page = paginator.get_page(self.request.GET.get("p"))
        return {"page": page, "page_numbers": list(paginator.get_elided_page_range(page.number))}


class LivePage(Page):
    """A page with a part that the browser fetches again and again."""

    template: str
    outages: tuple[type[Exception], ...] = OUTAGES

    def get(self, request: HttpRequest, **kwargs: str) -> HttpResponse:
        context = self.frame()
        try:
            context |= self.read()
        except self.outages as error:
            # Still a 200: an error status would mail the site's admins at every refresh.
            context["outage"] = str(error)
        only_live = "Distlock-Refresh" in request.headers
        return self.render(f"{self.template}_live" if only_live else self.template, context)

    def frame(self) -> Context:
        """The part of the context that no outage affects."""
        raise NotImplementedError

    def read(self) -> Context:
        raise NotImplementedError


class LocksPage(LivePage):
    def paginate_holders(self, holders: Sequence[Holder]) -> Context:
        kinds = Counter(map(kind_of, holders))
        idle = {"cooldowns": kinds.pop("cooldown", 0), "rates": kinds.pop("rate", 0)}
        return self.paginate(holders) | idle | {"at_work": kinds.total()}
