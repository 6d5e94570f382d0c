from asyncio import Task
from collections.abc import Sequence
from math import inf
from time import monotonic

from django.db.models import Model

from django_distlock.conf import get_config
from django_distlock.exceptions import LockLost
from django_distlock.holds import Hold, current_owner, find_hold, held
from django_distlock.names import label_of
from django_distlock.options import Default, Options
from django_distlock.store import acquiring
from django_distlock.store.base import get_store
from django_distlock.store.grant import Grant, Terms
from django_distlock.store.io import IO
from django_distlock.store.records import describe_holder
from django_distlock.store.scripts import RELEASE


class Request:
    """One attempt to take some names, with the settings applied and one deadline for them all."""

    __slots__ = ("_give_up_at", "_site", "_ttl", "instances", "names", "options", "owner", "store")

    def __init__(
        self, names: Sequence[str], instances: Sequence[Model], options: Options, site: str
    ) -> None:
        if options.refresh and names and not instances:
            raise TypeError(f"refresh=True reloads model instances, and {names} names none.")
        config = get_config()
        wait = config.wait if options.wait is Default.SETTING else options.wait
        self.names = names
        self.instances = instances
        self.options = options
        self.store = get_store()
        self.owner = current_owner()
        self._site = site
        self._ttl = options.ttl or config.ttl
        self._give_up_at = inf if wait is None else monotonic() + wait

    def existing_holds(self) -> dict[str, Hold]:
        if not held:
            return {}
        return {name: hold for name in self.names if (hold := find_hold(self.owner, name))}

    async def obtain(self, io: IO, name: str) -> Grant:
        return await acquiring.acquire(io, self.store, name, self.terms(name), self._give_up_at)

    def terms(self, name: str, **details: str) -> Terms:
        options, owner = self.options, self.owner
        label = options.label or label_of(name)
        thread = owner.get_name() if isinstance(owner, Task) else owner.name
        holder = describe_holder(self.store.pid, options.kind, thread, self._site, label, **details)
        return Terms(
            options.kind, options.limit, self._ttl, options.renew, options.max_hold, label, holder
        )


class ResumeRequest(Request):
    """Takes over detached leases, and so never waits."""

    __slots__ = ("owners",)

    owners: dict[str, bytes]

    def existing_holds(self) -> dict[str, Hold]:
        return {}

    async def obtain(self, io: IO, name: str) -> Grant:
        store = self.store
        try:
            return await acquiring.resume(io, store, name, self.terms(name), self.owners[name])
        except LockLost as error:
            # Whoever resumed the first name has the handle, and frees what is left of it.
            if name != self.names[0]:
                rest = [store.call(RELEASE, store.place(n), o) for n, o in self.owners.items()]
                await acquiring.abandon(io, store, rest, error)
            raise
