import io

import pytest
from django.core.management import call_command

from django_distlock.inventory.models import Inventory, InventoryOperation, Reservation


def only_on(*names):
    return pytest.mark.parametrize("database", names, indirect=True)


def counters(item):
    """Available, frozen and used, as stored."""
    return Inventory.objects.values_list("available", "frozen", "used").get(pk=item.pk)


def everything():
    models = Inventory, Reservation, InventoryOperation
    return [list(model.objects.order_by("pk").values_list()) for model in models]


def short_lines(error):
    return [(line.inventory, line.wanted, line.available) for line in error.shortages]


def shelves():
    """The units on hand, by each item's name."""
    return {str(item): item.available + item.frozen for item in Inventory.objects.all()}


def command(*args, **options):
    """What `manage.py inventory` prints."""
    output = io.StringIO()
    call_command("inventory", *args, stdout=output, **options)
    return output.getvalue()
