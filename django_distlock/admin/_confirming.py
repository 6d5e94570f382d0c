"""What a force-release and a cancellation share: a question, a reason, and news of the outcome."""

import json

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext_lazy as _

from django_distlock.admin._history import Outcome
from django_distlock.admin._page import Context, Page

# More would overflow the messages' cookie into the session, and the database may be stuck.
_LONGEST_NEWS = 1000
_LONGEST_ADDRESS = 2000

_LOG_TROUBLE = {
    "postponed": _("The database is busy. The log entry will be stored once it can be."),
    "refused": _("The database refused the log entry. It is in the application's log."),
}


class ReasonForm(forms.Form):
    reason = forms.CharField(label=_("Reason"), required=False, max_length=500)


class ConfirmationPage(Page):
    heading: object
    fields: tuple[str, ...]  # The parameters that say what was chosen.

    def setup(self, request: HttpRequest, *args: object, **kwargs: object) -> None:
        super().setup(request, *args, **kwargs)
        self._news: list[tuple[int, str]] = []

    def is_allowed(self) -> bool:
        return bool(self.model_admin._may_act(self.request))

    def tell(self, level: int, message: str) -> None:
        self._news.append((level, message))

    def tell_of_log(self, outcome: Outcome) -> None:
        if outcome != "stored":
            self.tell(messages.WARNING, str(_LOG_TROUBLE[outcome]))

    def conclude(self) -> HttpResponse:
        if len(json.dumps(self._news)) > _LONGEST_NEWS:
            return self.show("outcome", {"title": self.heading})
        self._send_news()
        return HttpResponseRedirect(self._list_url())

    def show(self, template: str, context: Context, **chosen: str) -> HttpResponse:
        """A browser cannot go back to a POST, so the page is given an address to stand for it."""
        self._send_news()
        address = self._with_filters(self.request.path, **chosen)
        if not chosen or len(address) > _LONGEST_ADDRESS:
            address = self._list_url()
        common = {"original": str(self.heading), "list_url": self._list_url(), "address": address}
        return self.render(template, common | context)

    def _send_news(self) -> None:
        """Once, even if the answer to a first click was never shown."""
        unread = {str(message): message.level for message in messages.get_messages(self.request)}
        for message, level in (unread | {text: level for level, text in self._news}).items():
            self.model_admin.message_user(self.request, message, level)

    def _list_url(self) -> str:
        return self._with_filters(self.url_of(self.model_admin.model))

    def _with_filters(self, path: str, **more: str) -> str:
        """The search, filter and order that the user came from."""
        params = self.request.GET.copy()
        for field in self.fields:
            params.pop(field, None)
        params.update(more)
        return f"{path}?{params.urlencode()}" if params else path
