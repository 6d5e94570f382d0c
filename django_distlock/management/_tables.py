"""Holders and waiting calls as the command prints them."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from django_distlock._lock import Holder
from django_distlock._steering.calls import Call
from django_distlock._support.display import call_text, duration, printable


def holder_record(held: Holder) -> dict[str, Any]:
    public = {key: value for key, value in asdict(held).items() if not key.startswith("_")}
    stack = [frame._asdict() for frame in held.stack]
    return public | {"since": held.since.isoformat(), "stack": stack}


def holder_table(holders: Sequence[Holder]) -> str:
    rows = [
        (
            f"rate {held.rate}" if held.rate else "cool-down" if held.cooldown else held.kind,
            "-" if held.cooldown or held.rate else duration(held.held_for),
            duration(held.expires_in),
            str(held.waiters),
            str(held.token),
            holder_text(held),
            printable(held.name),
        )
        for held in holders
    ]
    return _table([("KIND", "HELD", "LEASE", "WAITERS", "TOKEN", "HOLDER", "NAME"), *rows])


def holder_text(held: Holder) -> str:
    note = f" ({held.note})" if held.note else ""
    return printable(f"{held.host} pid {held.pid}{note}")


def call_record(call: Call) -> dict[str, Any]:
    public = {key: value for key, value in call._asdict().items() if key != "id"}
    return public | {"since": call.since and call.since.isoformat()}


def call_table(calls: Sequence[Call]) -> str:
    rows = [
        (
            printable(call.task_id),
            str(call.place or "-"),
            "-" if call.waited is None else duration(max(call.waited, 0)),
            "worker" if call.sent else call.waits_for,
            printable(call_text(call.task_name, call.call)),
        )
        for call in calls
    ]
    return _table([("ID", "PLACE", "WAITED", "WAITS FOR", "CALL"), *rows])


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[-1] = 0  # The last column can have any width, so it is not padded.
    return "\n".join("  ".join(map(str.ljust, row, widths)) for row in rows)
