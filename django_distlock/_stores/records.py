"""What a store keeps about holders and waiters. A stored format: only add keys to the details."""

import json
import socket
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal, NamedTuple

Kind = Literal["exclusive", "shared", "counted", "task"]


class Description(NamedTuple):
    """What a caller says of itself. A store reads the kind, and keeps the details as they are."""

    kind: Kind
    details: str  # A JSON object, in ASCII.

    def plus(self, **more: Any) -> "Description":
        return Description(self.kind, _encode(json.loads(self.details) | more))


@lru_cache(maxsize=1024)
def describe(pid: int, kind: Kind, thread: str, site: str, label: str, **more: str) -> Description:
    details = {"host": socket.gethostname(), "pid": pid, "thread": thread, "site": site}
    return Description(kind, _encode(details | {"label": label} | more))


@dataclass(frozen=True, slots=True, kw_only=True)
class Caller:
    name: str
    kind: Kind
    label: str
    note: str
    host: str
    pid: int
    thread: str
    site: str
    task_name: str
    task_id: str
    call: str = field(repr=False)  # A task's arguments, for the admin and never for a log.
    cooldown: bool

    def describe(self) -> str:
        note = f", {self.note!r}" if self.note else ""
        return f"{self.host} pid {self.pid}, {self.thread!r} at {self.site}{note}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Holder(Caller):
    """One holder of a lock. Times are by the store's clock, and durations in seconds."""

    token: int
    since: datetime
    held_for: float
    ttl: float
    expires_in: float
    waiters: int

    def describe_hold(self) -> str:
        if self.cooldown:
            return f"a cool-down for another {self.expires_in:.1f} s, after {self.describe()}"
        return f"{self.describe()}, for {self.held_for:.1f} s"


@dataclass(frozen=True, slots=True, kw_only=True)
class QueuedCaller(Caller):
    waited: float


def holder_from(
    name: str,
    description: Description,
    *,
    token: int,
    since_ms: int,
    lease_ms: int,
    expires_ms: int,
    now_ms: int,
    waiters: int = 0,
) -> Holder:
    return Holder(
        name=name,
        token=token,
        since=datetime.fromtimestamp(since_ms / 1000, UTC),
        held_for=max(0, now_ms - since_ms) / 1000,
        ttl=lease_ms / 1000,
        expires_in=(expires_ms - now_ms) / 1000,
        waiters=waiters,
        **_fields_of(description),
    )


def waiter_from(name: str, description: Description, *, since_ms: int, now_ms: int) -> QueuedCaller:
    waited = max(0, now_ms - since_ms) / 1000
    return QueuedCaller(name=name, waited=waited, **_fields_of(description))


def _encode(details: dict[str, Any]) -> str:
    return json.dumps(details, separators=(",", ":"))


@lru_cache(maxsize=256)
def _fields_of(description: Description) -> dict[str, Any]:
    details = json.loads(description.details)
    texts = ("label", "note", "host", "thread", "site", "task_name", "task_id", "call")
    fields = {"kind": description.kind, "pid": details["pid"], "cooldown": "cooldown" in details}
    return fields | {key: details.get(key, "") for key in texts}
