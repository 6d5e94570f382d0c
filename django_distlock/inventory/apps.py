from django.apps import AppConfig


class InventoryConfig(AppConfig):
    name = "django_distlock.inventory"
    label = "distlock_inventory"  # Many projects have an "inventory" app of their own.
    verbose_name = "Inventory ledger"
    default_auto_field = "django.db.models.BigAutoField"
