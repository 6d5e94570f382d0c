"""``{% load distlock %}``"""

import secrets
from typing import Any

from django import template
from django.template.base import Parser, Token
from django.utils.html import format_html
from django.utils.safestring import SafeString

from django_distlock.once._requests import FIELD, plain_request

register = template.Library()


@register.simple_tag(takes_context=True)
def idempotency_key(context: Any) -> SafeString:
    """A hidden field for a form that posts to an ``idempotent`` view, new at each rendering."""
    if (request := getattr(context, "request", None)) is not None:
        # Keeps the page from cache_page and the site's cache, where a new order would look old.
        vars(plain_request(request))["_cache_update_cache"] = False
    # Without autocomplete="off", Firefox would put the old key back into a reloaded page.
    field = '<input type="hidden" name="{}" value="{}" autocomplete="off">'
    return format_html(field, FIELD, secrets.token_urlsafe(24))


_compile = register.tags["idempotency_key"]


@register.tag("idempotency_key")
def _compile_unless_cached(parser: Parser, token: Token) -> Any:
    if any(command == "cache" for command, _ in parser.command_stack):
        raise template.TemplateSyntaxError(
            "Inside {% cache %}, {% idempotency_key %} would give every form one key, and a new "
            "submission would pass for a repeat. Move it out of the cached part."
        )
    return _compile(parser, token)
