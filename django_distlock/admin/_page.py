"""What the pages have in common."""

from collections.abc import Sequence
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.core.paginator import Paginator
from django.forms import Media
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.template.response import TemplateResponse
from django.views import View

from django_distlock._lock import Holder
from django_distlock.exceptions import LockUnavailable

Context = dict[str, Any]

TEMPLATES = "admin/django_distlock/heldlock"
OUTAGES = (LockUnavailable, ImproperlyConfigured)


class Page(View):
    model_admin: Any = None  # The HeldLockAdmin that routes to it, set by as_view().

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
            "may_release": admin.has_force_release_permission(self.request),
            "refresh_seconds": str(admin.refresh_seconds),
            "media": Media(
                css={"all": ["django_distlock/admin.css"]},
                js=["django_distlock/admin.js"],
            ),
        }
        context = admin.admin_site.each_context(self.request) | common | context
        return TemplateResponse(self.request, f"{TEMPLATES}/{template}.html", context)

    def paginate(self, items: Any) -> Context:
        size = self.model_admin.list_per_page
        if most_fields := settings.DATA_UPLOAD_MAX_NUMBER_FIELDS:
            # A checkbox a row, a field for ticks from other pages, and the CSRF token.
            size = max(1, min(size, most_fields - 2))
        paginator = Paginator(items, size)
        # Locks come and go, so a page past the end shows the last one.
        page = paginator.get_page(self.request.GET.get("p"))
        return {"page": page, "page_numbers": list(paginator.get_elided_page_range(page.number))}


class LivePage(Page):
    """A page with a part that the browser fetches again and again."""

    template: str

    def get(self, request: HttpRequest, **kwargs: str) -> HttpResponse:
        context = self.frame()
        try:
            context |= self.read_locks()
        except OUTAGES as error:
            # Still a 200: an error status would mail the site's admins at every refresh.
            context["outage"] = str(error)
        only_live = "Distlock-Refresh" in request.headers
        return self.render(f"{self.template}_live" if only_live else self.template, context)

    def frame(self) -> Context:
        """The part of the context that needs no store."""
        raise NotImplementedError

    def read_locks(self) -> Context:
        raise NotImplementedError

    def paginate_holders(self, holders: Sequence[Holder]) -> Context:
        cooldowns = sum(held.cooldown for held in holders)
        counts = {"at_work": len(holders) - cooldowns, "cooldowns": cooldowns}
        return self.paginate(holders) | counts
