from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from django_distlock.admin import _history
from django_distlock.admin._page import Page


class HistoryPage(Page):
    def get(self, request: HttpRequest) -> HttpResponse:
        query, title = request.GET.get("q", ""), _("Force-releases")
        context = {"title": title, "original": title, "query": query}
        return self.render("history", context | self.paginate(_history.search(query)))
