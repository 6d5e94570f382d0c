from typing import TYPE_CHECKING

from django.contrib import admin
from django.db import connections, transaction
from django.http import HttpRequest
from django.urls import URLPattern, re_path

from django_distlock.admin._detail import DetailPage
from django_distlock.admin._history import HistoryPage
from django_distlock.admin._keys import KEY_PATTERN
from django_distlock.admin._listing import ListPage
from django_distlock.admin._page import Page
from django_distlock.admin._release import ReleasePage
from django_distlock.models import HeldLock

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[HeldLock]
else:
    ModelAdmin = admin.ModelAdmin


class HeldLockAdmin(ModelAdmin):
    """Locks live in their store and have no queryset, so the pages are views of their own.

    Attributes:
        refresh_seconds: How often a page reads the locks again.
        list_per_page: How many holders a page shows.
    """

    refresh_seconds: float = 2

    def has_force_release_permission(self, request: HttpRequest) -> bool:
        """Whether the user of ``request`` may evict holders. That also lets them see the pages."""
        return request.user.has_perm("django_distlock.force_release")

    def has_view_permission(self, request: HttpRequest, obj: HeldLock | None = None) -> bool:
        may_view = request.user.has_perm("django_distlock.view_heldlock")
        return may_view or self.has_force_release_permission(request)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: HeldLock | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: HeldLock | None = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        def route(pattern: str, page: type[Page], name: str) -> URLPattern:
            view = self.admin_site.admin_view(page.as_view(model_admin=self))
            # A rollback could not undo an eviction, only its log entry. And on SQLite, a
            # transaction would wait for the very holder that is stuck.
            for alias in connections:
                view = transaction.non_atomic_requests(alias)(view)
            return re_path(f"^{pattern}$", view, name=f"django_distlock_heldlock_{name}")

        return [
            route("", ListPage, "changelist"),
            route("release/", ReleasePage, "release"),
            route("releases/", HistoryPage, "releases"),
            route(f"(?P<key>{KEY_PATTERN})/change/", DetailPage, "change"),
        ]
