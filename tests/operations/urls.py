from django.contrib import admin
from django.urls import path

from django_distlock.admin import HeldLock, HeldLockAdmin, WaitingCall, WaitingCallAdmin
from tests.project.models import AccountProxy


class QuickAdmin(HeldLockAdmin):
    refresh_seconds = 0.2


custom_site = admin.AdminSite(name="custom")
custom_site.register(HeldLock, QuickAdmin)
custom_site.register(WaitingCall, WaitingCallAdmin, refresh_seconds=0.2)
custom_site.register(AccountProxy)

urlpatterns = [path("admin/", admin.site.urls), path("custom/", custom_site.urls)]
