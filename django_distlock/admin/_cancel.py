import re
from collections.abc import Sequence

from django.contrib import messages
from django.core.exceptions import BadRequest, ImproperlyConfigured
from django.db import DatabaseError
from django.db.models import Count, Max
from django.http import HttpRequest, HttpResponse, QueryDict
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from django_distlock._steering.calls import Calls, cancel, described, matching, with_ended
from django_distlock._support.clock import monotonic
from django_distlock._support.display import call_text, printable, shortened
from django_distlock.admin import _history
from django_distlock.admin._calls import call_row, chosen_by, filters_in
from django_distlock.admin._confirming import ConfirmationPage, ReasonForm

_BATCH = 200
_MOST_TICKS = 10_000
_MOST_NAMED = 5
# Then the page asks again about the rest, before a web server's patience ends.
_SECONDS_PER_REQUEST = 15.0


class CancelPage(ConfirmationPage):
    """Shows the calls that were ticked or that match, and cancels them once that is confirmed.

    For all that match, the form has the newest one's id, so that later calls are spared.
    """

    heading = gettext_lazy("Cancel")
    fields = ("call", "all")

    def get(self, request: HttpRequest) -> HttpResponse:
        return self._answer(request.GET, ReasonForm())

    def post(self, request: HttpRequest) -> HttpResponse:
        is_confirmed = "confirmed" in request.POST
        return self._answer(request.POST, ReasonForm(request.POST if is_confirmed else None))

    def _answer(self, params: QueryDict, form: ReasonForm) -> HttpResponse:
        self._is_all = "all" in params
        self._ids = _parse(params.getlist("call"))
        self._newest = max(_parse(params.getlist("newest")), default=0)
        if form.is_bound and self._is_all and not self._newest:
            raise BadRequest("The request does not say which calls were shown.")
        try:
            if form.is_valid() and self._cancel(form.cleaned_data["reason"]):
                return self.conclude()
            return self._ask(form)
        except DatabaseError as error:
            self.tell(messages.ERROR, _("The waiting calls cannot be read. %s") % error)
            return self.conclude()

    def _calls(self) -> Calls:
        if not self._is_all:
            return matching().filter(id__in=self._ids)
        calls = chosen_by(self.request.GET)
        return calls.filter(id__lte=self._newest) if self._newest else calls

    def _ask(self, form: ReasonForm) -> HttpResponse:
        if not (self._is_all or self._ids):
            self.tell(messages.WARNING, _("Select the calls to cancel first."))
            return self.conclude()
        calls = self._calls()
        totals = calls.aggregate(count=Count("id"), newest=Max("id"))
        self._report_ended(self._ids)
        if not totals["count"]:
            if self._is_all:
                self.tell(messages.WARNING, _("No call that matches is still waiting."))
            return self.conclude()
        rows = described(calls.filter(id__lte=totals["newest"])[: self.page_size()])
        context = filters_in(self.request.GET) | {
            "title": _("Are you sure?"),
            "rows": list(map(call_row, rows)),
            "count": totals["count"],
            "not_shown": totals["count"] - len(rows),
            "newest": str(totals["newest"]) if self._is_all else "",
            "form": form,
        }
        if self._is_all:
            return self.show("cancel", context, all="1")
        chosen = " ".join(map(str, calls.values_list("id", flat=True)))
        return self.show("cancel", context | {"chosen": chosen}, call=chosen)

    def _cancel(self, reason: str) -> bool:
        """False if some are left. Each batch is logged before the next, should the process die."""
        deadline, names = monotonic() + _SECONDS_PER_REQUEST, list[str]()
        left = list(self._calls().values_list("id", flat=True))
        self._report_ended(sorted(set(self._ids).difference(left)))
        if self._is_all and not left:
            self.tell(messages.WARNING, _("No call that matches is still waiting."))
        try:
            while left:
                names += self._cancel_batch(left[:_BATCH], reason)
                del left[:_BATCH]
                if left and monotonic() > deadline:
                    self.tell(messages.WARNING, _("Time ran out. Confirm again for the rest."))
                    break
        except (DatabaseError, ImproperlyConfigured) as error:
            self.tell(messages.ERROR, _("The cancellation could not be completed. %s") % error)
        self._report_cancelled(names)
        self._ids = [] if self._is_all else left
        return not left

    def _cancel_batch(self, ids: Sequence[int], reason: str) -> list[str]:
        cancelled = cancel(ids)
        self.tell_of_log(_history.record_cancellations(self.request.user, cancelled, reason))
        if len(cancelled) < len(ids):
            self._report_started(ids)
        return [call_text(call.task_name, call.call) for call in cancelled]

    def _report_cancelled(self, names: Sequence[str]) -> None:
        if count := len(names):
            message = ngettext(
                "Cancelled %(count)d call: %(names)s.",
                "Cancelled %(count)d calls: %(names)s.",
                count,
            )
            self.tell(messages.SUCCESS, message % {"count": count, "names": _listed(names)})

    def _report_started(self, ids: Sequence[int]) -> None:
        ended = with_ended().filter(id__in=ids).exclude(ticket="")
        if names := [call.task_id for call in ended if not call.is_cancelled]:
            self.tell(
                messages.WARNING, _("Already started, so not cancelled: %s.") % _listed(names)
            )

    def _report_ended(self, ids: Sequence[int]) -> None:
        self._report_started(ids)
        known = list(with_ended().filter(id__in=ids))
        if names := [call.task_id for call in known if call.is_cancelled]:
            self.tell(messages.INFO, _("Already cancelled: %s.") % _listed(names))
        if count := len(ids) - len(known):
            message = ngettext("%d call no longer waits.", "%d calls no longer wait.", count)
            self.tell(messages.WARNING, message % count)


def _parse(fields: list[str]) -> list[int]:
    words = set(" ".join(fields).split())
    if len(words) > _MOST_TICKS or not all(
        re.fullmatch("[1-9][0-9]{0,17}", word) for word in words
    ):
        raise BadRequest("The request does not identify the calls to cancel.")
    return sorted(map(int, words))


def _listed(names: Sequence[str]) -> str:
    shown = [shortened(printable(name), 80) for name in names[:_MOST_NAMED]]
    return ", ".join(shown + ["…"] * (len(names) > _MOST_NAMED))
