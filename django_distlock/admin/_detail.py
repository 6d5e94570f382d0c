from django.http import Http404
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from django_distlock._lock import waiters_of
from django_distlock._support.display import printable
from django_distlock.admin import _history
from django_distlock.admin._keys import holders_by_key, title_of
from django_distlock.admin._page import Context, LivePage
from django_distlock.admin._rows import (
    holder_row,
    instance_link,
    stack_of,
    waiter_row,
    waiting_calls,
)

_WAITERS_SHOWN = 500


class DetailPage(LivePage):
    template = "detail"

    def frame(self) -> Context:
        self.key = self.kwargs["key"]
        try:
            name = printable(title_of(self.key))
        except ValueError:
            raise Http404("This address names no lock.") from None
        return {
            "title": _("Held lock"),
            "name": name,
            "original": Truncator(name).chars(60),
            "history": _history.recent(self.key),
        }

    def read_locks(self) -> Context:
        holders = holders_by_key({self.key})
        name = holders[0].name if holders else title_of(self.key)
        waiters = waiters_of(name)
        context, calls = self.paginate_holders(holders), waiting_calls(holders)
        rows = [holder_row(held, calls) | stack_of(held) for held in context["page"]]
        return context | {
            "rows": rows,
            "stacks": [row for row in rows if row["stack"]],
            "calls": calls.get(name, 0),
            "name": printable(name),
            "instance": instance_link(name, self.model_admin.admin_site, self.request),
            "waiters": [waiter_row(waiter) for waiter in waiters[:_WAITERS_SHOWN]],
            "more_waiters": len(waiters[_WAITERS_SHOWN:]),
        }
