from django.http import Http404
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from django_distlock._lock import Holder, waiters_of
from django_distlock._steering.calls import counts_behind, line_of, storable
from django_distlock._steering.runs import Runs
from django_distlock._support.display import printable
from django_distlock.admin import _history
from django_distlock.admin._keys import holders_by_key, key_of, title_of
from django_distlock.admin._page import Context, LocksPage
from django_distlock.admin._rows import holder_row, instance_link, lines_query, stack_of, waiter_row
from django_distlock.models import WaitingCall

_WAITERS_SHOWN = 500


class DetailPage(LocksPage):
    template = "detail"

    def frame(self) -> Context:
        self.key = self.kwargs["key"]
        try:
            title = title_of(self.key)
        except ValueError:
            raise Http404("This address names no lock.") from None
        # Calls wait in their table, whatever has become of the lock and of its store.
        starts = [] if key_of(title) == self.key else storable([title[:-1]])  # Of a long name.
        alike = WaitingCall.count_by_line(line__startswith=starts[0]) if starts else {}
        self.name = next((line for line in alike if key_of(line) == self.key), title)
        self.waiting = counts_behind([self.name])
        name = printable(self.name)
        return self._calls_for({self.name}) | {
            "title": _("Held lock"),
            "name": name,
            "original": Truncator(name).chars(60),
            "history": _history.recent(self.name, self.key),
        }

    def read(self) -> Context:
        holders = holders_by_key({self.key})
        name = holders[0].name if holders else self.name
        waiters, runs = waiters_of(name), Runs.around(holders)
        context = self.paginate_holders(runs.rows(holders))
        shown = [runs.leases(held) for held in context["page"]]
        self.waiting |= counts_behind({each.name for row in shown for each in row} - {self.name})
        rows = [
            holder_row(leases, self.waiting) | stack_of(max(leases, key=_depth)) for leases in shown
        ]
        places = {place.name for _run, *places in shown for place in places}
        return context | {
            "rows": rows,
            "stacks": [row for row in rows if row["stack"]],
            **self._calls_for({name, *places}),
            "name": printable(name),
            "instance": instance_link(name, self.model_admin.admin_site, self.request),
            "waiters": [waiter_row(waiter) for waiter in waiters[:_WAITERS_SHOWN]],
            "more_waiters": len(waiters[_WAITERS_SHOWN:]),
        }

    def _calls_for(self, names: set[str]) -> Context:
        calls = sum(self.waiting.get(line_of(name), 0) for name in names)
        return {"calls": calls, "lines": lines_query(sorted(names))}


def _depth(held: Holder) -> int:
    """Of a run's two leases, only the one that this page is about was read with its stack."""
    return len(held.stack)
