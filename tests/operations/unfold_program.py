"""The default admin site in a process with django-unfold, which replaces that site."""

from django.conf import settings
from django.contrib import admin
from django.urls import path

from django_distlock import distlock
from tests.editing.program import serve  # noqa: F401
from tests.operations.backlog import row, store

settings.ROOT_URLCONF = __name__
urlpatterns = [path("admin/", admin.site.urls)]


def fill():
    store(row("(1,)"))
    distlock("report", ttl=600).acquire().detach()
