from collections import Counter
from operator import attrgetter

from django.utils.translation import gettext_lazy as _

from django_distlock._leases.inspection import held_locks
from django_distlock._stores.records import Holder
from django_distlock._support.display import from_printable
from django_distlock.admin.page import Context, LivePage
from django_distlock.admin.rows import KINDS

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


class ListPage(LivePage):
    template = "list"

    def frame(self) -> Context:
        params = self.request.GET
        self.query = params.get("q", "")
        self.kind = params["kind"] if params.get("kind") in KINDS else None
        order = params.get("o", "")
        self.order = order if order.removeprefix("-") in _COLUMNS else _DEFAULT_ORDER
        return {"title": _("Held locks"), "query": self.query, "kind": self.kind}

    def read_locks(self) -> Context:
        holders = _search(held_locks(), self.query)
        counts = Counter[str](held.kind for held in holders)
        if self.kind:
            holders = [held for held in holders if held.kind == self.kind]
        field, descending = self.order.removeprefix("-"), self.order.startswith("-")
        if field == "held_for":  # Unlike a duration, the start does not change as it is read.
            field, descending = "since", not descending
        holders.sort(key=attrgetter(field), reverse=descending)
        return self.paginate(holders) | {
            "columns": [self._column(field) for field in _COLUMNS],
            "kinds": [(None, _("All"), counts.total())]
            + [(kind, label, counts[kind]) for kind, label in KINDS.items()],
        }

    def _column(self, field: str) -> Context:
        heading, first_order = _COLUMNS[field]
        if self.order == field:
            return {"heading": heading, "sorted": "ascending", "order": f"-{field}"}
        if self.order == f"-{field}":
            return {"heading": heading, "sorted": "descending", "order": field}
        return {"heading": heading, "sorted": "", "order": first_order}


def _search(holders: list[Holder], query: str) -> list[Holder]:
    """A name is found by its own text, and by the escapes that the page shows for it."""
    query = query.strip()
    if not query:
        return holders
    spellings = {query.casefold(), from_printable(query).casefold()}
    texts = attrgetter("name", "host", "task_name", "task_id")
    return [
        held
        for held in holders
        if any(spelling in text.casefold() for text in texts(held) for spelling in spellings)
    ]
