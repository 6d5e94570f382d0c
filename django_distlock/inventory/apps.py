from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class InventoryConfig(AppConfig):
    name = "django_distlock.inventory"
    label = "distlock_inventory"  # Many projects have an "inventory" app of their own.
    verbose_name = _("Inventory ledger")
    default_auto_field = "django.db.models.BigAutoField"
