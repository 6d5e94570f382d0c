from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.db import connections, transaction
from django.http import HttpRequest
from django.urls import URLPattern, re_path

from django_distlock.admin._calls import CallsPage
from django_distlock.admin._cancel import CancelPage
from django_distlock.admin._detail import DetailPage
from django_distlock.admin._history import HistoryPage
from django_distlock.admin._keys import KEY_PATTERN
from django_distlock.admin._listing import ListPage
from django_distlock.admin._page import Page
from django_distlock.admin._release import ReleasePage
from django_distlock.admin._tenants import is_a_tenants_site

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin


class _PagesAdmin(ModelAdmin):
    """Nothing is added, changed or deleted here, so the pages are views of their own."""

    refresh_seconds: float = 2

    def _may_act(self, request: HttpRequest) -> bool:
        raise NotImplementedError

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        may_view = request.user.has_perm(f"django_distlock.view_{self.opts.model_name}")
        return may_view or self._may_act(request)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def _route(self, pattern: str, page: type[Page], name: str) -> URLPattern:
        view = self.admin_site.admin_view(page.as_view(model_admin=self))
        # A rollback could not undo an eviction or a revocation, only its log entry. And on
        # SQLite, a transaction would wait for the very holder that is stuck.
        for alias in connections:
            view = transaction.non_atomic_requests(alias)(view)
        return re_path(f"^{pattern}$", view, name=f"django_distlock_{self.opts.model_name}_{name}")


class HeldLockAdmin(_PagesAdmin):
    """The pages that list locks and force-release them.

    Attributes:
        refresh_seconds: How often a page reads the locks again.
        list_per_page: How many holders a page shows.
    """

    def has_force_release_permission(self, request: HttpRequest) -> bool:
        """Whether the user of ``request`` may evict holders. That also lets them see the pages."""
        return request.user.has_perm("django_distlock.force_release")

    def _may_act(self, request: HttpRequest) -> bool:
        return self.has_force_release_permission(request)

    def get_urls(self) -> list[URLPattern]:
        return [
            self._route("", ListPage, "changelist"),
            self._route("release/", ReleasePage, "release"),
            self._route("releases/", HistoryPage, "releases"),
            self._route(f"(?P<key>{KEY_PATTERN})/change/", DetailPage, "change"),
        ]


class WaitingCallAdmin(_PagesAdmin):
    """The pages that list waiting calls and cancel them.

    Attributes:
        refresh_seconds: How often the list reads the table again.
        list_per_page: How many calls a page shows.
    """

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Whether the user of ``request`` may see the pages. In a tenant's schema nobody may."""
        if is_a_tenants_site():
            return self.has_cancel_permission(request)
        return super().has_view_permission(request, obj)

    def has_cancel_permission(self, request: HttpRequest) -> bool:
        """Whether the user of ``request`` may cancel calls. That also lets them see the pages."""
        may_cancel = request.user.has_perm("django_distlock.cancel_waitingcall")
        return may_cancel and not is_a_tenants_site()

    def _may_act(self, request: HttpRequest) -> bool:
        return self.has_cancel_permission(request)

    def get_urls(self) -> list[URLPattern]:
        return [
            self._route("", CallsPage, "changelist"),
            self._route("cancel/", CancelPage, "cancel"),
            self._route("cancellations/", HistoryPage, "cancellations"),
        ]
