from asyncio import Task
from collections.abc import Callable, Coroutine, Sequence
from math import inf
from typing import Any
from weakref import ref

from django.db.models import Model

from django_distlock._conf import get_config
from django_distlock._leases.acquiring import acquire
from django_distlock._leases.actors import current_actor
from django_distlock._leases.grant import Grant, Terms
from django_distlock._leases.io import IO
from django_distlock._leases.service import current_service
from django_distlock._lock.holds import loans_of
from django_distlock._lock.names import LazyRows, label_of
from django_distlock._lock.options import Default, Options
from django_distlock._lock.scopes import final_names, given_name
from django_distlock._lock.spellings import as_stored
from django_distlock._stores.records import describe

# A way to get a name's lease other than by queueing for it.
Source = Callable[[IO, "Request", str], Coroutine[Any, Any, Grant]]


class Request:
    """One attempt to take some final names, with the settings applied and one deadline for all."""

    absent: Sequence[str] = ()  # Rows with loose keys, whose spelling is not known yet.
    lazy_rows: LazyRows | None = None

    def __init__(
        self,
        names: Sequence[str],
        options: Options,
        site: str,
        instances: Sequence[Model] = (),
        source: Source | None = None,
        **details: str,
    ) -> None:
        if options.refresh and names and not instances:
            raise TypeError(f"refresh=True reloads model instances, and {names} names none.")
        config, actor = get_config(), current_actor()
        wait = config.wait if options.wait is Default.SETTING else options.wait
        self.names = names
        self.options = options
        self.instances = instances
        self.source = source
        self.service = current_service()
        self.actor = ref(actor)  # An open block must not keep an abandoned task alive.
        self.ttl = options.ttl or config.ttl
        self._thread = actor.get_name() if isinstance(actor, Task) else actor.name
        self._site = site
        self._details = {"note": options.note} | details if options.note else details
        if options.rate:
            self._details["rate"] = options.rate.text
        self.give_up_at = inf if wait is None else self.service.client.clock.now() + wait

    @classmethod
    def for_targets(
        cls, names: list[str], targets: Sequence[Any], options: Options, site: str
    ) -> "Request":
        """From names as the caller gave them, and what they came from. It may make a query."""
        instances = [each for each in targets if isinstance(each, Model)]
        stored, absent = as_stored(names, instances, options.using)
        request = cls(final_names(stored, options.scoped), options, site, instances)
        request.absent = absent
        if isinstance(targets, LazyRows):
            request.lazy_rows = targets
        return request

    def obtain(self, io: IO, name: str) -> Coroutine[Any, Any, Grant]:
        if self.source:
            return self.source(io, self, name)
        return acquire(io, self.service, name, self.terms(io, name), self.give_up_at)

    def terms(self, io: IO, name: str) -> Terms:
        options, ttl, pid = self.options, self.ttl, self.service.client.runtime.pid
        label = options.label or label_of(given_name(name))
        return Terms(
            options.limit,
            ttl,
            ttl if options.max_hold is None else min(ttl, options.max_hold),
            options.renew,
            options.max_hold,
            label,
            describe(pid, options.kind, self._thread, self._site, label, **self._details),
            self.actor,
            io.blocking,
            loans_of,
        )
