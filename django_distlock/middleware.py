from math import ceil

from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin
from django.utils.translation import gettext as _

from django_distlock._lock import Progress, progress, watch_connections
from django_distlock._support.responses import ERROR_PAGE, error_response
from django_distlock.exceptions import LockBusy, LockLost, LockUnavailable, NameTooLong
from django_distlock.signals import logger

__all__ = ["LockErrorMiddleware"]


class LockErrorMiddleware(MiddlewareMixin):
    """Answers the lock errors after which nothing was done, without naming locks or holders.

    A ``LockLost`` that was not rolled back stays an error: a retry could repeat committed work.
    """

    busy_status = 409
    rate_status = 429
    lost_status = 409
    unavailable_status = 503
    name_too_long_status = 400
    retry_after = 1
    template_name = ERROR_PAGE

    def process_request(self, request: HttpRequest) -> None:
        progress.set(Progress())

    def process_view(self, request: HttpRequest, *args: object) -> None:
        watch_connections()  # A view may write before the process has taken its first lock.
        if so_far := progress.get():
            so_far.is_in_view = True

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        progress.set(None)
        return response

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        if isinstance(exception, NameTooLong):
            detail = _("A value in the request is too long.")
            return self._respond(request, self.name_too_long_status, "name_too_long", detail)
        retry_after = self.retry_after
        if isinstance(exception, LockBusy) and exception.retry_after is not None:
            status, code = self.rate_status, "rate_limited"
            detail = _("There have been too many requests. Try again later.")
            retry_after = ceil(exception.retry_after)
        elif isinstance(exception, LockBusy):
            status, code = self.busy_status, "lock_busy"
            detail = _("Another request is working on this. Try again in a moment.")
        elif isinstance(exception, LockLost) and exception.rolled_back:
            status, code = self.lost_status, "lock_lost"
            detail = _("The request was interrupted, and nothing was saved. Try again.")
        elif isinstance(exception, LockUnavailable):
            logger.error("Locks are unavailable.", exc_info=exception)
            status, code = self.unavailable_status, "lock_unavailable"
            detail = _("The service is unavailable. Try again in a moment.")
        else:
            return None
        so_far = progress.get()
        if exception._follows_commit or (so_far and so_far.committed):
            detail = _("Only part of the request was done. Check before you repeat it.")
            return self._respond(request, status, "partly_done", detail)
        response = self._respond(request, status, code, detail)
        response["Retry-After"] = str(retry_after)
        return response

    def _respond(self, request: HttpRequest, status: int, code: str, detail: str) -> HttpResponse:
        return error_response(request, status, code, detail, self.template_name)
