"""Holders and waiters as the templates show them, with all text made printable."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

from django.contrib.admin import AdminSite
from django.contrib.admin.utils import quote
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse
from django.utils.translation import gettext_lazy as _

from django_distlock._lock import Caller, Holder, QueuedCaller
from django_distlock._lock.names import row_named
from django_distlock._steering.calls import line_of
from django_distlock._steering.runs import is_claim
from django_distlock._support.display import call_text, duration, printable, shortened
from django_distlock.admin._keys import Choice, key_of

Row = dict[str, Any]

KINDS = {
    "exclusive": _("Exclusive"),
    "shared": _("Shared"),
    "counted": _("Counted"),
    "task": _("Task"),
    "cooldown": _("Cool-down"),
    "rate": _("Rate"),
}
_TASK_DIGEST = re.compile(r"^(task(?:-\w+)?:.+:[0-9a-f]{8})[0-9a-f]{24}")


def kind_of(caller: Caller) -> str:
    return "rate" if caller.rate else "cooldown" if caller.cooldown else caller.kind


def is_idle(caller: Caller) -> bool:
    """A cool-down or a rate, which nobody is at work under."""
    return bool(caller.cooldown or caller.rate)


def state_of(held: Holder) -> str:
    if held.task_name and not is_idle(held):
        return str(_("queued") if is_claim(held) else _("running"))
    return held.rate


def calls_behind(leases: Sequence[Holder], waiting: dict[str, int]) -> int:
    return sum(waiting.get(line_of(lease.name), 0) for lease in leases)


def holder_row(leases: Sequence[Holder], waiting: dict[str, int]) -> Row:
    """``leases`` is a holder, and its place if it is a run under a limit."""
    held, *places = leases
    row, calls = _caller_row(held), calls_behind(leases, waiting)
    if held.waiting_for:
        row["waiting_for"] = printable(held.waiting_for)
        row["waiting_for_key"] = key_of(held.waiting_for)
    is_call = held.task_name and not held.rate
    return row | {
        "is_call": is_call,
        "short_name": shortened(short_name(held.name), 160),
        "brief_name": shortened(row["call" if is_call else "name"], 60),
        "places": [{"name": short_name(each.name), "key": key_of(each.name)} for each in places],
        "state": state_of(held),
        "choice": Choice.of(held),
        "token": str(held.token),
        "since": held.since,
        "held_for": "—" if is_idle(held) else duration(held.held_for),
        "lease_left": duration(held.expires_in),
        "lease_share": f"{held.expires_in / held.ttl:.2f}",
        # The first calls in a rate's line are in its queue too.
        "waiters": max(held.waiters, calls) if held.rate else held.waiters + calls,
        "calls": calls,
        "lines": lines_query(lease.name for lease in leases) if calls else "",
    }


def lines_query(names: Iterable[str]) -> str:
    """What narrows the waiting calls down to those that wait for these locks."""
    return urlencode([("line", printable(line_of(name))) for name in names])


def short_name(name: str) -> str:
    """The digest in a task's lock tells a reader nothing, and its start is enough to compare."""
    return printable(_TASK_DIGEST.sub(r"\1…", name))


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


@lru_cache(maxsize=256)
def short_site(site: str) -> str:
    return "/".join(re.split(r"[/\\]", site)[-2:])


def _caller_row(caller: Caller) -> Row:
    texts = ("name", "host", "thread", "site", "task_name", "task_id", "note")
    kind = kind_of(caller)
    return {field: printable(getattr(caller, field)) for field in texts} | {
        "kind": kind,
        "kind_label": KINDS.get(kind, kind),
        "is_idle": is_idle(caller),
        "call": printable(call_text(caller.task_name, caller.call)),
        "pid": str(caller.pid),
        "short_site": printable(short_site(caller.site)),
        # A template takes long to find that a key is missing.
        "state": "",
        "is_call": False,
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
