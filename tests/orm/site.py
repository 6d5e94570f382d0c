"""An admin site whose articles and paragraphs are under `require_lock`."""

from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.models import User
from django.urls import path

from django_distlock.admin import LockedAdminMixin
from tests.orm import guarded  # noqa: F401
from tests.project.models import Article, Paragraph

site = admin.AdminSite(name="locked")


class Paragraphs(admin.TabularInline):
    model = Paragraph
    extra = 1


@admin.register(Article, site=site)
class ArticleAdmin(LockedAdminMixin, admin.ModelAdmin):
    inlines = [Paragraphs]
    list_display = ["id", "title", "price"]
    list_editable = ["title", "price"]
    ordering = ["title"]
    save_as = True


@admin.register(User, site=site)
class LockedUserAdmin(LockedAdminMixin, UserAdmin):
    pass


urlpatterns = [path("admin/", site.urls)]
