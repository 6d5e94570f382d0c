"""Holders and waiters as the templates show them, with all text made printable."""

import re
from typing import Any

from django.contrib.admin import AdminSite
from django.contrib.admin.utils import quote
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse
from django.utils.translation import gettext_lazy as _

from django_distlock._stores.operations import CLAIM_SUFFIX
from django_distlock._stores.records import Caller, Holder, QueuedCaller
from django_distlock._support.display import duration, printable
from django_distlock.admin.keys import Choice

Row = dict[str, Any]

KINDS = {
    "exclusive": _("Exclusive"),
    "shared": _("Shared"),
    "counted": _("Counted"),
    "task": _("Task"),
}


def holder_row(held: Holder) -> Row:
    return _caller_row(held) | {
        "choice": Choice.of(held),
        "token": str(held.token),
        "since": held.since,
        "held_for": duration(held.held_for),
        "lease_left": duration(held.expires_in),
        "lease_share": f"{held.expires_in / held.ttl:.2f}",
        "waiters": held.waiters,
        "is_claim": held.kind == "task" and held.name.endswith(CLAIM_SUFFIX),
    }


def waiter_row(waiter: QueuedCaller) -> Row:
    return _caller_row(waiter) | {"waited": duration(waiter.waited)}


def _caller_row(caller: Caller) -> Row:
    texts = ("name", "host", "thread", "site", "task_name", "task_id")
    return {field: printable(getattr(caller, field)) for field in texts} | {
        "kind": caller.kind,
        "kind_label": KINDS.get(caller.kind, caller.kind),
        "pid": str(caller.pid),
        "short_site": printable("/".join(re.split(r"[/\\]", caller.site)[-2:])),
    }


def instance_link(name: str, site: AdminSite, request: HttpRequest) -> Row | None:
    """The admin page of the row that a name stands for, if there is one this user may see."""
    label, _colon, key = name.partition(":")
    if not key or not key.isprintable():
        return None
    # A name has the concrete model's label, and the site may know only a proxy of it.
    for model, model_admin in site._registry.items():
        options = model._meta
        if (options.concrete_model or model)._meta.label_lower != label:
            continue
        if model_admin.has_view_or_change_permission(request):
            view = f"admin:{options.app_label}_{options.model_name}_change"
            try:
                options.pk.to_python(key)
                url = reverse(view, args=[quote(key)], current_app=site.name)
            except (ValidationError, NoReverseMatch):
                continue
            return {"url": url, "model": options.verbose_name}
    return None
