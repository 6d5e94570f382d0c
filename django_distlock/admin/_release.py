import json
from collections import Counter
from collections.abc import Sequence

from django import forms
from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from django_distlock._lock import Holder, evict
from django_distlock._support.display import printable
from django_distlock.admin import _history
from django_distlock.admin._consequences import consequence
from django_distlock.admin._keys import Choice, holders_by_key, title_of
from django_distlock.admin._page import OUTAGES, Context, Page
from django_distlock.admin._rows import holder_row, is_claim, waiting_calls

# More would overflow the messages' cookie into the session, and the database may be stuck.
_LONGEST_NEWS = 1000

_LOG_TROUBLE = {
    "postponed": gettext_lazy("The database is busy. The log entry will be stored once it can be."),
    "refused": gettext_lazy("The database refused the log entry. It is in the application's log."),
}


class ReasonForm(forms.Form):
    reason = forms.CharField(label=gettext_lazy("Reason"), required=False, max_length=500)


class ReleasePage(Page):
    """Shows the chosen holders, and evicts those, and no others, once that is confirmed."""

    def setup(self, request: HttpRequest, *args: object, **kwargs: object) -> None:
        super().setup(request, *args, **kwargs)
        self._news: list[tuple[int, str]] = []

    def is_allowed(self) -> bool:
        return bool(self.model_admin.has_force_release_permission(self.request))

    def get(self, request: HttpRequest) -> HttpResponse:
        return self._ask(_parse(request.GET.getlist("holder")), ReasonForm())

    def post(self, request: HttpRequest) -> HttpResponse:
        if "confirmed" not in request.POST:
            return self._ask(_parse(request.POST.getlist("holder")), ReasonForm())
        choices, form = _parse([request.POST["confirmed"]]), ReasonForm(request.POST)
        if not form.is_valid():
            return self._ask(choices, form)
        self._release(choices, form.cleaned_data["reason"])
        return self._conclude()

    def _ask(self, choices: list[Choice], form: ReasonForm) -> HttpResponse:
        if not choices:
            self._tell(messages.WARNING, _("Select the holders to force-release first."))
        try:
            current = _holders(choices)
        except OUTAGES as error:
            self._report_outage(error)
            return self._conclude()
        self._report_gone([choice for choice in choices if choice not in current], current)
        holders = [current[choice] for choice in choices if choice in current]
        if not holders:
            return self._conclude()
        staying = Counter(held.name for held in current.values())
        staying.subtract(held.name for held in holders)
        calls = waiting_calls(holders)
        context = {
            "title": _("Are you sure?"),
            "rows": [
                holder_row(held, calls) | {"consequence": consequence(held, staying[held.name])}
                for held in holders
            ],
            "any_at_work": not all(held.cooldown or is_claim(held) for held in holders),
            "confirmed": " ".join(str(Choice.of(held)) for held in holders),
            "form": form,
        }
        return self._show("release", context)

    def _release(self, choices: list[Choice], reason: str) -> None:
        evicted: dict[Choice, Holder] = {}
        repeated: set[Choice] = set()
        try:
            current = _holders(choices)
            for choice in choices:
                if (held := current.get(choice)) and evict(held.name, held.token):
                    evicted[choice] = held
            if gone := [choice for choice in choices if choice not in evicted]:
                repeated = _history.released_by(self.request.user, gone)
                self._report_gone([each for each in gone if each not in repeated], _holders(gone))
        except OUTAGES as error:
            self._report_outage(error)
        finally:
            self._report_released([each for each in choices if each in evicted or each in repeated])
            # Only now, so that a database which is stuck too cannot hold up the eviction.
            outcome = evicted and _history.record(self.request.user, list(evicted.values()), reason)
            if outcome and outcome != "stored":
                self._tell(messages.WARNING, str(_LOG_TROUBLE[outcome]))

    def _report_released(self, choices: list[Choice]) -> None:
        if count := len(choices):
            message = ngettext(
                "Force-released %(count)d holder: %(names)s.",
                "Force-released %(count)d holders: %(names)s.",
                count,
            )
            self._tell(messages.SUCCESS, message % {"count": count, "names": _names(choices)})

    def _report_gone(self, choices: list[Choice], current: dict[Choice, Holder]) -> None:
        held_keys = {choice.key for choice in current}
        if taken := [choice for choice in choices if choice.key in held_keys]:
            message = _("The chosen holder had left, and whoever holds it now was left alone: %s.")
            self._tell(messages.WARNING, message % _names(taken))
        if free := [choice for choice in choices if choice.key not in held_keys]:
            message = _("Already free, so there was nothing to release: %s.")
            self._tell(messages.WARNING, message % _names(free))

    def _report_outage(self, error: Exception) -> None:
        self._tell(messages.ERROR, _("The force-release could not be completed. %s") % error)

    def _tell(self, level: int, message: str) -> None:
        self._news.append((level, message))

    def _conclude(self) -> HttpResponse:
        if len(json.dumps(self._news)) > _LONGEST_NEWS:
            return self._show("outcome", {"title": _("Force-release")})
        self._send_news()
        return HttpResponseRedirect(self._list_url())

    def _show(self, template: str, context: Context) -> HttpResponse:
        self._send_news()
        common = {"original": _("Force-release"), "list_url": self._list_url()}
        return self.render(template, common | context)

    def _send_news(self) -> None:
        """Once, even if the answer to a first click was never shown."""
        unread = {str(message): message.level for message in messages.get_messages(self.request)}
        for message, level in (unread | {text: level for level, text in self._news}).items():
            self.model_admin.message_user(self.request, message, level)

    def _list_url(self) -> str:
        """With the search, filter and order that the user came from."""
        site = self.model_admin.admin_site
        url = reverse("admin:django_distlock_heldlock_changelist", current_app=site.name)
        params = self.request.GET.copy()
        params.pop("holder", None)
        return f"{url}?{params.urlencode()}" if params else url


def _holders(choices: list[Choice]) -> dict[Choice, Holder]:
    """Everyone who holds these locks now, chosen or not."""
    return {Choice.of(held): held for held in holders_by_key({choice.key for choice in choices})}


def _parse(fields: list[str]) -> list[Choice]:
    try:
        return list(dict.fromkeys(map(Choice.parse, " ".join(fields).split())))
    except ValueError as error:
        raise BadRequest("The request does not identify the holders to release.") from error


def _names(choices: Sequence[Choice]) -> str:
    names = map(title_of, dict.fromkeys(choice.key for choice in choices))
    return ", ".join(f"“{Truncator(printable(name)).chars(100)}”" for name in names)
