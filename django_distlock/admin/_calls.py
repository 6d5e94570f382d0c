"""The list of waiting calls."""

from typing import Any

from django.db import DatabaseError
from django.http import QueryDict
from django.utils.translation import gettext_lazy as _

from django_distlock._steering.calls import MOST_COUNTED, Call, Calls, described, matching
from django_distlock._support.display import (
    call_text,
    duration,
    from_printable,
    printable,
    shortened,
)
from django_distlock.admin._keys import key_of
from django_distlock.admin._page import Context, LivePage
from django_distlock.admin._rows import Row, lines_query, short_name

_CAUSES = {
    "limit": _("Limit"),
    "twin": _("Twin"),
    "rate": _("Rate"),
    "debounce": _("Debounce"),
    "sending": _("Sending"),
}


class CallsPage(LivePage):
    template = "list"
    outages = (DatabaseError,)

    def frame(self) -> Context:
        return {"title": _("Waiting calls"), "causes": _CAUSES} | filters_in(self.request.GET)

    def read(self) -> Context:
        calls, size = chosen_by(self.request.GET), self.page_size()
        number = self.request.GET.get("p", "")
        pages_before = max(int(number[:9]) - 1, 0) if number.isdecimal() else 0
        most = pages_before * size + max(MOST_COUNTED, 2 * size)
        count = calls[: most + 1].count()
        context = self.paginate(range(min(count, most)))
        span = context["page"].object_list
        rows = list(map(call_row, described(calls[span.start : span.stop]))) if count else []
        return context | {"rows": rows, "count": min(count, most), "has_more": count > most}


def chosen_by(params: QueryDict) -> Calls:
    """The calls that the list's search and filters leave."""
    return matching(
        params.get("q", ""),
        task=from_printable(params.get("task", "")),
        lines=list(map(from_printable, params.getlist("line"))),
        waits_for=params.get("waits_for", ""),
    )


def filters_in(params: QueryDict) -> Context:
    cause = params.get("waits_for", "")
    filters: dict[str, Any] = {
        "query": params.get("q", "").strip(),
        "task": params.get("task", ""),
        "lines": [short_name(from_printable(line)) for line in params.getlist("line")],
        "cause": cause,
        "cause_label": _CAUSES.get(cause, cause),
    }
    kept = [(name, each) for name in ("task", "line", "waits_for") for each in params.getlist(name)]
    return filters | {"is_filtered": any(filters.values()), "kept": kept}


def call_row(call: Call) -> Row:
    text = printable(call_text(call.task_name, call.call))
    task_id = printable(call.task_id)
    return {
        "choice": str(call.id),
        "call": text,
        "brief_name": shortened(text, 60),
        "task_name": printable(call.task_name),
        "task_id": task_id,
        "place": call.place or "—",
        "since": call.since,
        "waited": "—" if call.waited is None else duration(max(call.waited, 0)),
        "cause": call.waits_for,
        "cause_label": _CAUSES.get(call.waits_for, ""),
        "terms": " · ".join(str(term) for term in (call.limit, call.rate) if term),
        "line": short_name(call.line),
        "line_query": lines_query([call.line]),
        # Only these lines are named after a lock.
        "lock_key": key_of(call.line) if call.waits_for in ("limit", "twin") else "",
        "sent": call.sent,
    }
