from contextlib import suppress

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template import TemplateDoesNotExist
from django.template.loader import render_to_string
from django.utils.cache import add_never_cache_headers, patch_vary_headers

ERROR_PAGE = "django_distlock/lock_error.html"


def error_response(
    request: HttpRequest, status: int, code: str, detail: str, template_name: str = ERROR_PAGE
) -> HttpResponse:
    """A page for a browser, and JSON for anyone else."""
    body = {"error": code, "detail": detail}
    response: HttpResponse = JsonResponse(body, status=status)
    if request.get_preferred_type(["application/json", "text/html"]) == "text/html":
        # A project that serves only an API may have no templates.
        with suppress(TemplateDoesNotExist):
            page = render_to_string(template_name, body | {"status": status}, request)
            response = HttpResponse(page, status=status)
    patch_vary_headers(response, ["Accept"])
    add_never_cache_headers(response)
    return response
