"""The admin's pages. On another site: ``site.register(HeldLock, HeldLockAdmin)``."""

from django.contrib import admin

from django_distlock.admin._locked import LockedAdminMixin
from django_distlock.admin._options import HeldLockAdmin, WaitingCallAdmin
from django_distlock.models import HeldLock, WaitingCall

__all__ = ["HeldLock", "HeldLockAdmin", "LockedAdminMixin", "WaitingCall", "WaitingCallAdmin"]

admin.site.register(HeldLock, HeldLockAdmin)
admin.site.register(WaitingCall, WaitingCallAdmin)
