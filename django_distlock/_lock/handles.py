"""The handle of a detached lease. A stored format, as handles travel in task messages.

Released processes pass "options" on as arguments, so anything new goes beside that key.
"""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from django_distlock._conf import get_config
from django_distlock._leases.acquiring import Refused, acquire
from django_distlock._leases.grant import Grant, Successor
from django_distlock._leases.io import IO
from django_distlock._leases.releasing import abandon
from django_distlock._leases.service import current_service
from django_distlock._lock.options import LONGEST_LABEL, Keywords, distlock_options
from django_distlock._lock.request import Request
from django_distlock._stores.base import unwrap
from django_distlock._stores.operations import Release, Renew, Transfer
from django_distlock._support.durations import Duration, seconds
from django_distlock.exceptions import LockLost

_VERSION = 1


def make_handle(grants: Sequence[Grant], owners: Sequence[str], ttl: float) -> dict[str, Any]:
    leases = [[grant.name, owner] for grant, owner in zip(grants, owners, strict=True)]
    handle: dict[str, Any] = {"distlock": _VERSION, "leases": leases, "options": {}}
    if grants:
        terms = grants[0].terms
        handle["options"] = {
            "ttl": terms.ttl,
            "max_hold": terms.max_hold,
            "label": terms.label[:LONGEST_LABEL],
            "shared": terms.description.kind == "shared",
            "limit": terms.limit if terms.description.kind == "counted" else None,
        }
        if ttl != terms.ttl:
            handle["detached_for"] = ttl
        if note := json.loads(terms.description.details).get("note"):
            handle["note"] = note
    return handle


class Detached:
    """The leases that a handle stands for."""

    def __init__(self, handle: Any) -> None:
        try:
            if handle["distlock"] != _VERSION:
                raise ValueError
            self.owners: dict[str, str] = dict(handle["leases"])
            if not all(isinstance(text, str) for pair in self.owners.items() for text in pair):
                raise ValueError
            self.keywords: Keywords = handle["options"] | {"note": handle.get("note")}
            if label := self.keywords.get("label"):
                self.keywords["label"] = label[:LONGEST_LABEL]  # Older handles have it whole.
            ttl = distlock_options(**self.keywords).ttl or get_config().ttl
            self._detached_for = seconds("detached_for", handle.get("detached_for", ttl))
        except (AttributeError, KeyError, TypeError, ValueError):
            raise ValueError("This needs the handle that lease.detach() returned, whole.") from None

    async def take_over(self, io: IO, request: Request, name: str) -> Grant:
        terms, old_owner = request.terms(io, name), self.owners[name]
        if request.options.keep_on_error:
            terms.fallback = Successor(old_owner, self._detached_for, terms.description)
        lease, description = terms.first_lease, terms.description
        transfer = partial(Transfer, name, old_owner, lease=lease, description=description)
        try:
            return await acquire(io, request.service, name, terms, instead=transfer)
        except Refused:
            error = LockLost(name)
        # Whoever resumed the first name has the handle, and frees what is left of it.
        if name != request.names[0]:
            await abandon(io, request.service.client, self._releases(), error)
        raise error

    async def extend(self, io: IO, ttl: Duration | None) -> None:
        lease = self._detached_for if ttl is None else seconds("ttl", ttl)
        renewal = Renew([(name, owner, lease) for name, owner in self.owners.items()])
        answers = await io.ask(current_service().client, renewal)
        for name, stands in zip(self.owners, answers, strict=True):
            if not unwrap(stands):
                raise LockLost(name)

    async def release(self, io: IO) -> bool:
        replies = (
            await io.execute(current_service().client, self._releases()) if self.owners else []
        )
        return True in [unwrap(reply) for reply in replies]

    def _releases(self) -> list[Release]:
        return [Release(name, owner) for name, owner in self.owners.items()]
