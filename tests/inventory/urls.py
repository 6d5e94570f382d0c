"""The pages on a site of their own, with no default site to fall back on."""

from django.contrib.admin import AdminSite
from django.urls import path

from django_distlock.inventory import admin, models

site = AdminSite(name="warehouse")
site.register(models.Inventory, admin.InventoryAdmin)
site.register(models.Reservation, admin.ReservationAdmin)
site.register(models.InventoryOperation, admin.InventoryOperationAdmin)

urlpatterns = [path("warehouse/", site.urls)]
