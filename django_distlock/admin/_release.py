from collections import Counter
from collections.abc import Iterable, Sequence

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from django_distlock._lock import Holder
from django_distlock._steering.calls import counts_behind, wake_behind
from django_distlock._steering.runs import Runs, is_claim
from django_distlock._support.display import printable
from django_distlock.admin import _history
from django_distlock.admin._confirming import ConfirmationPage, ReasonForm
from django_distlock.admin._consequences import consequence
from django_distlock.admin._keys import Choice, holders_by_key, title_of
from django_distlock.admin._page import OUTAGES
from django_distlock.admin._rows import holder_row, is_idle


class ReleasePage(ConfirmationPage):
    """Shows the chosen holders, and evicts those, and no others, once that is confirmed."""

    heading = gettext_lazy("Force-release")
    fields = ("holder",)

    def get(self, request: HttpRequest) -> HttpResponse:
        return self._ask(_parse(request.GET.getlist("holder")), ReasonForm())

    def post(self, request: HttpRequest) -> HttpResponse:
        if "confirmed" not in request.POST:
            return self._ask(_parse(request.POST.getlist("holder")), ReasonForm())
        choices, form = _parse([request.POST["confirmed"]]), ReasonForm(request.POST)
        if not form.is_valid():
            return self._ask(choices, form)
        try:
            self._release(choices, form.cleaned_data["reason"])
        except OUTAGES as error:
            return self._offer_retry(choices, form, error)
        return self.conclude()

    def _ask(self, choices: list[Choice], form: ReasonForm) -> HttpResponse:
        if not choices:
            self.tell(messages.WARNING, _("Select the holders to force-release first."))
            return self.conclude()
        try:
            current = _holders(choices)
            runs = Runs.around(list(current.values()))
        except OUTAGES as error:
            return self._offer_retry(choices, form, error)
        self._report_gone([choice for choice in choices if choice not in current], current)
        holders = runs.rows(current[choice] for choice in choices if choice in current)
        if not holders:
            return self.conclude()
        staying = Counter(held.name for held in current.values())
        staying.subtract(held.name for held in holders)
        calls = counts_behind(lease.name for held in holders for lease in runs.leases(held))
        confirmed = _joined(map(Choice.of, holders))
        context = {
            "title": _("Are you sure?"),
            "rows": [
                holder_row(leases, calls)
                | {"consequence": consequence(leases, staying[leases[0].name])}
                for leases in map(runs.leases, holders)
            ],
            "any_at_work": not all(is_idle(held) or is_claim(held) for held in holders),
            "confirmed": confirmed,
            "form": form,
        }
        return self.show("release", context, holder=confirmed)

    def _offer_retry(self, choices: list[Choice], form: ReasonForm, error: object) -> HttpResponse:
        """The choice and the reason are kept. What was not confirmed yet will still have to be."""
        self.tell(messages.ERROR, _("The force-release could not be completed. %s") % error)
        chosen = _joined(choices)
        context = {"title": self.heading, "names": _names(choices), "chosen": chosen, "form": form}
        return self.show("retry", context, holder=chosen)

    def _release(self, choices: list[Choice], reason: str) -> None:
        evicted: dict[Choice, list[Holder]] = {}
        unanswered: dict[Choice, list[Holder]] = {}  # The store may have acted all the same.
        repeated: set[Choice] = set()
        try:
            current = _holders(choices)
            runs = Runs.around(list(current.values()))
            for choice in choices:
                if held := current.get(choice):
                    unanswered = {choice: runs.leases(held)}
                    if runs.release(held):
                        evicted |= unanswered
                    unanswered = {}
            if gone := [choice for choice in choices if choice not in evicted]:
                repeated = _history.released_by(self.request.user, gone)
                self._report_gone([each for each in gone if each not in repeated], _holders(gone))
        finally:
            self._report_released([each for each in choices if each in evicted or each in repeated])
            if unanswered:
                message = _("May have been released, as the store did not answer: %s.")
                self.tell(messages.WARNING, message % _names(list(unanswered)))
            # Only now, so that a database which is stuck too cannot hold up the eviction.
            user = self.request.user
            self.tell_of_log(
                _history.record_releases(user, evicted.values(), unanswered.values(), reason)
            )
        wake_behind([lease for leases in evicted.values() for lease in leases])

    def _report_released(self, choices: list[Choice]) -> None:
        if count := len(choices):
            message = ngettext(
                "Force-released %(count)d holder: %(names)s.",
                "Force-released %(count)d holders: %(names)s.",
                count,
            )
            self.tell(messages.SUCCESS, message % {"count": count, "names": _names(choices)})

    def _report_gone(self, choices: list[Choice], current: dict[Choice, Holder]) -> None:
        held_keys = {choice.key for choice in current}
        if taken := [choice for choice in choices if choice.key in held_keys]:
            message = _("The chosen holder had left, and whoever holds it now was left alone: %s.")
            self.tell(messages.WARNING, message % _names(taken))
        if free := [choice for choice in choices if choice.key not in held_keys]:
            message = _("Already free, so there was nothing to release: %s.")
            self.tell(messages.WARNING, message % _names(free))


def _holders(choices: list[Choice]) -> dict[Choice, Holder]:
    """Everyone who holds these locks now, chosen or not."""
    return {Choice.of(held): held for held in holders_by_key({choice.key for choice in choices})}


def _parse(fields: list[str]) -> list[Choice]:
    try:
        return list(dict.fromkeys(map(Choice.parse, " ".join(fields).split())))
    except ValueError as error:
        raise BadRequest("The request does not identify the holders to release.") from error


def _joined(choices: Iterable[Choice]) -> str:
    return " ".join(map(str, choices))


def _names(choices: Sequence[Choice]) -> str:
    names = map(title_of, dict.fromkeys(choice.key for choice in choices))
    return ", ".join(f"“{Truncator(printable(name)).chars(100)}”" for name in names)
