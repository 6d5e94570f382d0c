from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from django.utils.translation import gettext_lazy as _

from django_distlock._lock import Holder, held_names, holders_of
from django_distlock._steering.calls import MOST_COUNTED, counts_behind
from django_distlock._steering.runs import Runs, is_claim, is_place
from django_distlock._support.display import call_text, from_printable
from django_distlock.admin._page import Context, LocksPage
from django_distlock.admin._rows import (
    KINDS,
    calls_behind,
    holder_row,
    instance_link,
    is_idle,
    kind_of,
    short_site,
    state_of,
)
from django_distlock.models import WaitingCall

# By field of a holder's record: the heading, and the order that a first click gives.
_COLUMNS = {
    "name": (_("Name"), "name"),
    "kind": (_("Kind"), "kind"),
    "host": (_("Holder"), "host"),
    "held_for": (_("Held for"), "-held_for"),
    "expires_in": (_("Lease left"), "expires_in"),
    "waiters": (_("Waiters"), "-waiters"),
}
_DEFAULT_ORDER = "-held_for"


class ListPage(LocksPage):
    template = "list"

    def frame(self) -> Context:
        params = self.request.GET
        self.query = params.get("q", "")
        self.kind = params["kind"] if params.get("kind") in KINDS else None
        order = params.get("o", "")
        self.order = order if order.removeprefix("-") in _COLUMNS else _DEFAULT_ORDER
        calls = WaitingCall.count_up_to(MOST_COUNTED + 1)
        return {
            "title": _("Held locks"),
            "query": self.query,
            "kind": self.kind,
            "kept": [(name, params[name]) for name in ("kind", "o") if params.get(name)],
            "calls": min(calls, MOST_COUNTED),
            "more_calls": calls > MOST_COUNTED,
        }

    def read(self) -> Context:
        everyone = holders_of(held_names(), reports=False)
        runs = Runs(everyone)
        calls = counts_behind(held.name for held in everyone if not is_claim(held))
        holders = runs.rows(_search(everyone, self.query))
        counts = Counter(map(kind_of, holders))
        if self.kind:
            holders = [held for held in holders if kind_of(held) == self.kind]
        self._sort(holders, runs, calls)
        context, site = self.paginate_holders(holders), self.model_admin.admin_site
        return context | {
            "rows": [
                holder_row(runs.leases(held), calls)
                | {"instance": instance_link(held.name, site, self.request)}
                for held in _with_waits(context["page"])
            ],
            "columns": [self._column(field) for field in _COLUMNS],
            "kinds": [(None, _("All"), counts.total())]
            + [(kind, label, counts[kind]) for kind, label in KINDS.items()],
        }

    def _sort(self, holders: list[Holder], runs: Runs, calls: dict[str, int]) -> None:
        field, descending = self.order.removeprefix("-"), self.order.startswith("-")
        if field == "held_for":  # Unlike a duration, the start does not change as it is read.
            holders.sort(key=attrgetter("since"), reverse=not descending)
            holders.sort(key=is_idle)
        elif field == "waiters":
            holders.sort(
                key=lambda held: held.waiters + calls_behind(runs.leases(held), calls),
                reverse=descending,
            )
        else:
            holders.sort(key=kind_of if field == "kind" else attrgetter(field), reverse=descending)

    def _column(self, field: str) -> Context:
        heading, first_order = _COLUMNS[field]
        if self.order == field:
            return {"heading": heading, "sorted": "ascending", "order": f"-{field}"}
        if self.order == f"-{field}":
            return {"heading": heading, "sorted": "descending", "order": field}
        return {"heading": heading, "sorted": "", "order": first_order}


def _with_waits(holders: Sequence[Holder]) -> list[Holder]:
    """Read again those that keep others waiting, to learn what they wait for themselves."""
    names = {held.name for held in holders if held.waiters}
    again = {(held.name, held.token): held for held in holders_of(names)} if names else {}
    return [again.get((held.name, held.token), held) for held in holders]


def _search(holders: list[Holder], query: str) -> list[Holder]:
    """A row is found by any text that it shows, with its escapes or without."""
    if not (query := query.strip()):
        return holders
    # What was cut short is found by its start.
    shown, meant = _folded(query), _folded(from_printable(query.partition("…")[0] or query))
    site_of = str if "/" in query else short_site  # A project's folder would match every row.
    kinds = {kind for kind, label in KINDS.items() if shown == label.casefold()}

    def matches(held: Holder) -> bool:
        text = _folded(
            f"{held.name}\n{held.host} · pid {held.pid} · {held.thread}\n{site_of(held.site)}\n"
            f"{call_text(held.task_name, held.call)}\n{held.task_id}\n{held.note}\n{state_of(held)}"
        )
        return shown in text or meant in text or (kind_of(held) in kinds and not is_place(held))

    return list(filter(matches, holders))


def _folded(text: str) -> str:
    return text.casefold().replace(",)", ")")  # So that export(42) finds export(42,).
