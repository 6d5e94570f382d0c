from django.apps import AppConfig, apps
from django.utils.translation import gettext_lazy as _

from django_distlock._patches import cachalot, cacheops


class InventoryConfig(AppConfig):
    name = "django_distlock.inventory"
    label = "distlock_inventory"  # Many projects have an "inventory" app of their own.
    verbose_name = _("Inventory ledger")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # A query cache would hide the log from a repeat. The lock's app, if present, sees to it.
        if apps.is_installed("django_distlock"):
            return
        if apps.is_installed("cachalot"):
            cachalot.install()
        if apps.is_installed("cacheops"):
            cacheops.install(lambda alias: None)
