"""The admin's pages for locks. On another site: ``site.register(HeldLock, HeldLockAdmin)``."""

from django.contrib import admin

from django_distlock.admin._locked import LockedAdminMixin
from django_distlock.admin._options import HeldLockAdmin
from django_distlock.models import HeldLock

__all__ = ["HeldLock", "HeldLockAdmin", "LockedAdminMixin"]

admin.site.register(HeldLock, HeldLockAdmin)
