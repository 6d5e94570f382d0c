import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import islice

from django.contrib import messages
from django.core.exceptions import BadRequest, ImproperlyConfigured
from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse, QueryDict
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from django_distlock._steering.calls import cancel, described, matching, with_ended
from django_distlock._support.clock import monotonic
from django_distlock._support.display import call_text, printable, shortened
from django_distlock.admin._calls import call_row, chosen_by, filters_in
from django_distlock.admin._confirming import ConfirmationPage, ReasonForm
from django_distlock.admin._history import record_cancellations
from django_distlock.admin._selection import Selection, is_as_shown, packed, select, unpacked
from django_distlock.admin._tenants import has_tenants

_BATCH = 200
_MOST_TICKS = 10_000
_MOST_NAMED = 5
# Then the page asks again about the rest, before a web server's patience ends.
_SECONDS_PER_REQUEST = 15.0

# Why a chosen call was not cancelled.
_SPARED = {
    "started": gettext_lazy("Already started, so not cancelled: %s."),
    "changed": gettext_lazy("A later call has changed its arguments, so not cancelled: %s."),
    "cancelled": gettext_lazy("Already cancelled: %s."),
}


class CancelPage(ConfirmationPage):
    """Shows the calls that were ticked or that match, and cancels those once that is confirmed."""

    heading = gettext_lazy("Cancel")
    fields = ("call", "all")

    def get(self, request: HttpRequest) -> HttpResponse:
        return self._answer(request.GET, ReasonForm())

    def post(self, request: HttpRequest) -> HttpResponse:
        is_confirmed = "confirmed" in request.POST
        return self._answer(request.POST, ReasonForm(request.POST if is_confirmed else None))

    def _answer(self, params: QueryDict, form: ReasonForm) -> HttpResponse:
        self._is_all = "all" in params
        self._cancelled: list[str] = []
        self._spared: dict[str, list[str]] = defaultdict(list)
        self._gone = 0
        try:
            left = unpacked(str(params["confirmed"])) if form.is_bound else self._select(params)
            if form.is_valid():
                self._cancel(left, form.cleaned_data["reason"])
            self._report()
            return self._ask(left, form) if left else self.conclude()
        except DatabaseError as error:
            self.tell(messages.ERROR, _("The waiting calls cannot be read. %s") % error)
            return self.conclude()

    def _select(self, params: QueryDict) -> Selection:
        if self._is_all:
            if not (selection := select(chosen_by(self.request.GET))):
                self.tell(messages.WARNING, _("No call that matches is still waiting."))
            return selection
        if not (ids := _parse(params.getlist("call"))):
            self.tell(messages.WARNING, _("Select the calls to cancel first."))
        selection = select(matching().filter(id__in=ids))
        self._note_spared(ids.difference(selection))
        return selection

    def _ask(self, selection: Selection, form: ReasonForm) -> HttpResponse:
        rows = described(matching().filter(id__in=list(islice(selection, self.page_size()))))
        context = filters_in(self.request.GET) | {
            "title": _("Are you sure?"),
            "rows": list(map(call_row, rows)),
            "count": len(selection),
            "not_shown": len(selection) - len(rows),
            "is_all": self._is_all,
            "has_tenants": has_tenants(),
            "confirmed": packed(selection),
            "form": form,
        }
        chosen = {"all": "1"} if self._is_all else {"call": " ".join(map(str, selection))}
        return self.show("cancel", context, **chosen)

    def _cancel(self, left: Selection, reason: str) -> None:
        """Takes out those that it has dealt with. Each batch is logged before the next."""
        deadline = monotonic() + _SECONDS_PER_REQUEST
        try:
            while left:
                batch = dict(islice(left.items(), _BATCH))
                self._cancel_batch(batch, reason)
                for pk in batch:
                    del left[pk]
                if left and monotonic() > deadline:
                    self.tell(messages.WARNING, _("Time ran out. Confirm again for the rest."))
                    break
        except (DatabaseError, ImproperlyConfigured) as error:
            self.tell(messages.ERROR, _("The cancellation could not be completed. %s") % error)

    def _cancel_batch(self, batch: Selection, reason: str) -> None:
        user, waiting = self.request.user, matching().filter(id__in=batch).defer("body")
        due = [call for call in waiting if is_as_shown(call, batch)]
        try:
            cancelled = cancel([call.pk for call in due])
        except DatabaseError:
            self.tell_of_log(record_cancellations(user, due, reason, "May have cancelled"))
            raise
        self.tell_of_log(record_cancellations(user, cancelled, reason, "Cancelled"))
        self._cancelled += [call_text(call.task_name, call.call) for call in cancelled]
        ours = {call.task_id for call in cancelled}
        self._note_spared(set(batch) - {call.pk for call in due if call.task_id in ours})

    def _note_spared(self, ids: Collection[int]) -> None:
        known = with_ended().filter(id__in=ids).order_by("id")
        self._gone += len(ids) - len(known)
        for call in known:
            why = "cancelled" if call.is_cancelled else "started" if call.ticket else "changed"
            self._spared[why].append(call.task_id)

    def _report(self) -> None:
        if count := len(self._cancelled):
            message = ngettext(
                "Cancelled %(count)d call: %(names)s.",
                "Cancelled %(count)d calls: %(names)s.",
                count,
            )
            names = _listed(self._cancelled)
            self.tell(messages.SUCCESS, message % {"count": count, "names": names})
        for why, task_ids in self._spared.items():
            level = messages.INFO if why == "cancelled" else messages.WARNING
            self.tell(level, _SPARED[why] % _listed(task_ids))
        if count := self._gone:
            message = ngettext("%d call no longer waits.", "%d calls no longer wait.", count)
            self.tell(messages.WARNING, message % count)


def _parse(fields: list[str]) -> set[int]:
    words = set(" ".join(fields).split())
    if len(words) > _MOST_TICKS or not all(
        re.fullmatch("[1-9][0-9]{0,17}", word) for word in words
    ):
        raise BadRequest("The request does not identify the calls to cancel.")
    return set(map(int, words))


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(shortened(printable(name), 80) for name in names[:_MOST_NAMED])
    if more := len(names[_MOST_NAMED:]):
        return _("%(names)s and %(count)d more") % {"names": shown, "count": more}
    return shown
