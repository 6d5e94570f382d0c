"""Holders and waiters as the templates show them, with all text made printable."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from django.contrib.admin import AdminSite
from django.contrib.admin.utils import quote
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse
from django.utils.translation import gettext_lazy as _

from django_distlock._lock import CLAIM_SUFFIX, Caller, Holder, QueuedCaller
from django_distlock._lock.names import row_named
from django_distlock._support.display import duration, printable, shortened
from django_distlock.admin._keys import Choice, key_of
from django_distlock.models import WaitingCall

Row = dict[str, Any]

KINDS = {
    "exclusive": _("Exclusive"),
    "shared": _("Shared"),
    "counted": _("Counted"),
    "task": _("Task"),
    "cooldown": _("Cool-down"),
}


def kind_of(caller: Caller) -> str:
    return "cooldown" if caller.cooldown else caller.kind


def is_claim(held: Holder) -> bool:
    return held.kind == "task" and held.name.endswith(CLAIM_SUFFIX)


def waiting_calls(holders: Sequence[Holder]) -> dict[str, int]:
    """By name, how many calls of tasks wait in the database. Without tasks it makes no query."""
    return WaitingCall.count_by_line() if any(held.task_name for held in holders) else {}


def holder_row(held: Holder, waiting: dict[str, int]) -> Row:
    row, calls = _caller_row(held), waiting.get(held.name, 0)
    if held.task_name and not held.cooldown:
        row["state"] = _("queued") if is_claim(held) else _("running")
    if held.waiting_for:
        row["waiting_for"] = printable(held.waiting_for)
        row["waiting_for_key"] = key_of(held.waiting_for)
    return row | {
        "short_name": shortened(row["name"], 160),
        "brief_name": shortened(row["name"], 60),
        "choice": Choice.of(held),
        "token": str(held.token),
        "since": held.since,
        "held_for": "—" if held.cooldown else duration(held.held_for),
        "lease_left": duration(held.expires_in),
        "lease_share": f"{held.expires_in / held.ttl:.2f}",
        "waiters": held.waiters + calls,
        "calls": calls,
    }


def waiter_row(waiter: QueuedCaller) -> Row:
    return _caller_row(waiter) | {"waited": duration(waiter.waited)}


def stack_of(held: Holder) -> Row:
    """Innermost first. The frames in the file that took the lock stand out."""
    own_file = held.site.rpartition(":")[0]
    frames = [
        {
            "function": printable(frame.function),
            "place": printable(f"{frame.file}:{frame.line}"),
            "is_own": own_file.endswith(frame.file),
        }
        for frame in reversed(held.stack)
    ]
    return {"stack": frames, "stack_age": duration(held.stack_age or 0)}


def call_of(caller: Caller) -> str:
    gap = " " if caller.call and not caller.call.startswith("(") else ""
    return caller.task_name + gap + caller.call


@lru_cache(maxsize=256)
def short_site(site: str) -> str:
    return "/".join(re.split(r"[/\\]", site)[-2:])


def _caller_row(caller: Caller) -> Row:
    texts = ("name", "host", "thread", "site", "task_name", "task_id", "note")
    kind = kind_of(caller)
    return {field: printable(getattr(caller, field)) for field in texts} | {
        "kind": kind,
        "kind_label": KINDS.get(kind, kind),
        "is_cooldown": caller.cooldown,
        "call": printable(call_of(caller)),
        "pid": str(caller.pid),
        "short_site": printable(short_site(caller.site)),
        # A template takes long to find that a key is missing.
        "state": "",
        "waiting_for": "",
    }


def instance_link(name: str, site: AdminSite, request: HttpRequest) -> Row | None:
    """The admin page of the row that a name stands for, if there is one this user may see."""
    key, row = name.partition(":")[2], row_named(name)
    if not (row and key.isprintable()):
        return None
    for model, model_admin in site._registry.items():
        options = model._meta  # The site may know only a proxy of the row's model.
        if options.concrete_model is row.model and model_admin.has_view_or_change_permission(
            request
        ):
            view = f"admin:{options.app_label}_{options.model_name}_change"
            with suppress(NoReverseMatch):
                url = reverse(view, args=[quote(key)], current_app=site.name)
                return {"url": url, "model": options.verbose_name}
    return None
