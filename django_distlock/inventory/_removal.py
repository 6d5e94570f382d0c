"""Remove an item that was created by mistake."""

from django.db import router
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import ForeignObjectRel
from django.utils.translation import gettext as _

from django_distlock.inventory import _sql
from django_distlock.inventory._transactions import run
from django_distlock.inventory.exceptions import InventoryError
from django_distlock.inventory.models import Inventory, InventoryOperation

Kind = InventoryOperation.Kind

# Entries of the other kinds explain an order, or another item's counters.
_SHARED_KINDS = [kind for kind in Kind if kind not in (Kind.RESTOCK, Kind.COUNT)]


def is_unused(item: Inventory) -> bool:
    """Whether no order, transfer or row of another app refers to it."""
    if item.operations.using(item._state.db).filter(kind__in=_SHARED_KINDS).exists():
        return False
    return not any(
        relation.related_model._base_manager.using(item._state.db)
        .filter(**{relation.field.name: item})
        .exists()
        for relation in item._meta.get_fields(include_hidden=True)
        if isinstance(relation, ForeignObjectRel)
        and relation.related_model is not InventoryOperation
    )


def remove(item: Inventory) -> None:
    """Delete it with its entries, unless it has been used meanwhile."""
    run(router.db_for_write(Inventory, instance=item), _remove, item.pk)


def _remove(db: BaseDatabaseWrapper, key: int) -> None:
    # A full lock, which also keeps new foreign keys out.
    for item in Inventory.objects.using(db.alias).select_for_update().filter(pk=key):
        if not is_unused(item):
            raise InventoryError(
                _("%(item)s is now in use, so it was not deleted.") % {"item": item}
            )
        _sql.forget(db, item)
        item.delete()
