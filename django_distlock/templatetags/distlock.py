"""``{% load distlock %}``"""

import secrets

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString

from django_distlock.once._requests import FIELD

register = template.Library()


@register.simple_tag
def idempotency_key() -> SafeString:
    """A hidden field for a form that posts to an ``idempotent`` view, new at each rendering."""
    # Without autocomplete="off", Firefox would put the old key back into a reloaded page.
    field = '<input type="hidden" name="{}" value="{}" autocomplete="off">'
    return format_html(field, FIELD, secrets.token_urlsafe(24))
