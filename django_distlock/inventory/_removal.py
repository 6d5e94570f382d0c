"""Remove an item that was created by mistake."""

from django.db import router
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import ForeignObjectRel, QuerySet
from django.utils.translation import gettext as _

from django_distlock.inventory import _sql
from django_distlock.inventory._transactions import run
from django_distlock.inventory.exceptions import InventoryError
from django_distlock.inventory.models import Inventory, InventoryOperation

Kind = InventoryOperation.Kind

# An entry of another kind explains an order, or another item's counters.
_OPENING_KINDS = {Kind.RESTOCK, Kind.COUNT}


def is_unused(item: Inventory, log: QuerySet[InventoryOperation] | None = None) -> bool:
    """Whether its opening entry is its only one, and no row of another app refers to it."""
    log = InventoryOperation.objects.using(item._state.db) if log is None else log
    kinds = list(log.filter(inventory=item).values_list("kind", flat=True)[:2])
    if len(kinds) > 1 or not _OPENING_KINDS.issuperset(kinds):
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
    """Delete it with its entry, unless it has been used meanwhile."""
    run(router.db_for_write(Inventory, instance=item), _remove, item.pk)


def _remove(db: BaseDatabaseWrapper, key: int) -> None:
    # A full lock, which also keeps new foreign keys out.
    for item in Inventory.objects.using(db.alias).select_for_update().filter(pk=key):
        if not is_unused(item, _sql.current(db, InventoryOperation)):
            raise InventoryError(
                _("%(item)s is now in use, so it was not deleted.") % {"item": item}
            )
        _sql.forget(db, item)
        item.delete()
