from collections.abc import Sequence

from django import forms
from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from django_distlock._leases.inspection import evict
from django_distlock._stores.records import Holder
from django_distlock._support.display import printable
from django_distlock.admin import history
from django_distlock.admin.keys import Choice, holders_by_key, title_of
from django_distlock.admin.page import OUTAGES, Page
from django_distlock.admin.rows import holder_row

_NAMES_IN_A_MESSAGE = 3


class ReasonForm(forms.Form):
    reason = forms.CharField(label=gettext_lazy("Reason"), required=False, max_length=500)


class ReleasePage(Page):
    """Shows the chosen holders, and evicts those, and no others, once that is confirmed."""

    def is_allowed(self) -> bool:
        return self.model_admin.has_force_release_permission(self.request)

    def get(self, request: HttpRequest) -> HttpResponse:
        return self._ask(_parse(request.GET.getlist("holder")), ReasonForm())

    def post(self, request: HttpRequest) -> HttpResponse:
        if "confirmed" not in request.POST:
            return self._ask(_parse(request.POST.getlist("holder")), ReasonForm())
        choices, form = _parse(request.POST["confirmed"].split()), ReasonForm(request.POST)
        if not form.is_valid():
            return self._ask(choices, form)
        self._release(choices, form.cleaned_data["reason"])
        return HttpResponseRedirect(self._list_url())

    def _ask(self, choices: list[Choice], form: ReasonForm) -> HttpResponse:
        holders = []
        if not choices:
            self._tell(messages.WARNING, _("Select the holders to force-release first."))
        try:
            holders = self._still_holding(choices)
        except OUTAGES as error:
            self._report_outage(error)
        if not holders:
            return HttpResponseRedirect(self._list_url())
        context = {
            "title": _("Are you sure?"),
            "original": _("Force-release"),
            "rows": [holder_row(held) for held in holders],
            "confirmed": " ".join(str(Choice.of(held)) for held in holders),
            "form": form,
            "list_url": self._list_url(),
        }
        return self.render("release", context)

    def _release(self, choices: list[Choice], reason: str) -> None:
        evicted: list[Holder] = []
        try:
            missed = []
            for held in self._still_holding(choices):
                if evict(held.name, held.token):
                    evicted.append(held)
                else:
                    missed.append(held.name)
            self._report_changed_hands(missed)
        except OUTAGES as error:
            self._report_outage(error)
        finally:
            # Only now, so that a database which is stuck too cannot hold up the eviction.
            if evicted:
                self._record(evicted, reason)

    def _still_holding(self, choices: list[Choice]) -> list[Holder]:
        """Find the chosen holders, and tell the user of those that have left."""
        keys = {choice.key for choice in choices}
        current = {Choice.of(held): held for held in holders_by_key(keys)}
        held_keys = {choice.key for choice in current}
        left = [choice.key for choice in choices if choice not in current]
        self._report_changed_hands([title_of(key) for key in left if key in held_keys])
        if free := [title_of(key) for key in left if key not in held_keys]:
            message = _("Already free, so there was nothing to release: %s.")
            self._tell(messages.WARNING, message % _list_names(free))
        return [current[choice] for choice in choices if choice in current]

    def _record(self, evicted: list[Holder], reason: str) -> None:
        message = ngettext(
            "Force-released %(count)d holder: %(names)s.",
            "Force-released %(count)d holders: %(names)s.",
            len(evicted),
        )
        names = _list_names([held.name for held in evicted])
        self._tell(messages.SUCCESS, message % {"count": len(evicted), "names": names})
        if not history.record(self.request.user, evicted, reason):
            message = _("The database refused the log entry, so it is in the application's log.")
            self._tell(messages.WARNING, message)

    def _report_changed_hands(self, names: list[str]) -> None:
        if names:
            message = _("Changed hands since it was shown, and was left alone: %s.")
            self._tell(messages.WARNING, message % _list_names(names))

    def _report_outage(self, error: Exception) -> None:
        self._tell(messages.ERROR, _("The force-release could not be completed. %s") % error)

    def _tell(self, level: int, message: str) -> None:
        self.model_admin.message_user(self.request, message, level)

    def _list_url(self) -> str:
        """With the search, filter and order that the user came from."""
        site = self.model_admin.admin_site
        url = reverse("admin:django_distlock_heldlock_changelist", current_app=site.name)
        params = self.request.GET.copy()
        params.pop("holder", None)
        return f"{url}?{params.urlencode()}" if params else url


def _parse(texts: list[str]) -> list[Choice]:
    try:
        return list(dict.fromkeys(map(Choice.parse, texts)))
    except ValueError as error:
        raise BadRequest("The request does not identify the holders to release.") from error


def _list_names(names: Sequence[str]) -> str:
    """Only a few: messages may have to fit in a cookie, or else need the database."""
    names = list(dict.fromkeys(names))
    shown = [f"“{Truncator(printable(name)).chars(60)}”" for name in names[:_NAMES_IN_A_MESSAGE]]
    if more := len(names) - len(shown):
        shown.append(_("and %d more") % more)
    return ", ".join(shown)
