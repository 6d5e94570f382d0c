"""The handle of a detached lease. A stored format, as handles travel in task messages."""

from collections.abc import Sequence
from typing import Any

from django_distlock.options import Keywords
from django_distlock.store.grant import Grant

_VERSION = 1


def make_handle(grants: Sequence[Grant], owners: Sequence[bytes]) -> dict[str, Any]:
    leases = [[each.place.name, owner.decode()] for each, owner in zip(grants, owners, strict=True)]
    options: Keywords = {}
    if grants:
        terms = grants[0].terms
        options = {
            "ttl": terms.ttl,
            "max_hold": terms.max_hold,
            "label": terms.label,
            "shared": terms.kind == "shared",
            "limit": terms.limit if terms.kind == "counted" else None,
        }
    return {"distlock": _VERSION, "leases": leases, "options": options}


def read_handle(handle: Any) -> tuple[dict[str, bytes], Keywords]:
    """Return each name's owner, and the options that the lease had."""
    try:
        if handle["distlock"] == _VERSION:
            owners = {name: owner.encode() for name, owner in handle["leases"]}
            return owners, handle["options"].copy()
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise ValueError("distlock.resume() takes the handle that lease.detach() returned, whole.")
