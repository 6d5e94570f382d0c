"""What a store keeps about holders and waiters. A stored format: only add keys to the details."""

import json
import socket
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal, NamedTuple

Kind = Literal["exclusive", "shared", "counted", "task"]

# Always the last key of the details. Inside a JSON string its quotes would be escaped.
_REPORT_KEY = ',"report":'
_MOST_STACKS = 64  # A lock's holders are read together, so a crowd of them goes without.


class Description(NamedTuple):
    """What a caller says of itself. A store reads the kind, and keeps the details as they are."""

    kind: Kind
    details: str  # A JSON object, in ASCII.

    def plus(self, **more: Any) -> "Description":
        return Description(self.kind, _encode(json.loads(self.details) | more))

    def reporting(self, wait: str, stack: str, *, now_ms: int, holders: int) -> "Description":
        """With this report in place of any other. ``holders`` is how many the lock has."""
        report = f"[{now_ms},{wait},{stack if holders <= _MOST_STACKS else '[]'}]"
        return Description(self.kind, f"{self.unreported().details[:-1]}{_REPORT_KEY}{report}}}")

    def unreported(self) -> "Description":
        start, found, _report = self.details.partition(_REPORT_KEY)
        return Description(self.kind, start + "}") if found else self


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Wait(NamedTuple):
    """A holder's wait for another lock."""

    name: str
    owner: str  # Its owner in that queue, or "" if its own lease may end while it waits.


@lru_cache(maxsize=1024)
def describe(pid: int, kind: Kind, thread: str, site: str, label: str, **more: str) -> Description:
    details = {"host": socket.gethostname(), "pid": pid, "thread": thread, "site": site}
    return Description(kind, _encode(details | {"label": label} | more))


@dataclass(frozen=True, kw_only=True)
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
    rate: str = ""  # Such as "10/s", on the one record that stands for a rate's entries.
    _resending: str = field(default="", repr=False)  # How to send a queued call's stand-in.

    def describe(self) -> str:
        note = f", {self.note!r}" if self.note else ""
        return f"{self.host} pid {self.pid}, {self.thread!r} at {self.site}{note}"


@dataclass(frozen=True, kw_only=True)
class Holder(Caller):
    """One holder of a lock. Times are by the store's clock, and durations in seconds."""

    token: int
    since: datetime
    held_for: float
    ttl: float
    expires_in: float
    waiters: int
    stack: tuple[Frame, ...] = ()  # Outermost first.
    stack_age: float | None = None
    waiting_for: str = ""
    _waiting_as: str = ""

    def describe_hold(self) -> str:
        if self.cooldown:
            return f"a cool-down for another {self.expires_in:.1f} s, after {self.describe()}"
        return f"{self.describe()}, for {self.held_for:.1f} s"


@dataclass(frozen=True, kw_only=True)
class QueuedCaller(Caller):
    owner: str
    limit: int
    since_ms: int
    seen_ms: int  # When it last checked in.
    waited: float


class StoredLease(NamedTuple):
    """Times are in milliseconds on the store's clock. Both stores keep the fields in this order."""

    expires_ms: int
    lease_ms: int
    token: int
    since_ms: int
    kind: Kind
    details: str

    @property
    def description(self) -> Description:
        return Description(self.kind, self.details)

    def as_holder(self, name: str, now_ms: int, waiters: int = 0) -> Holder:
        fields = _fields_of(self.description.unreported())
        if _REPORT_KEY in self.details:
            fields = fields | _reported_fields(self.description, now_ms)
        # A frozen record's constructor is slow enough to be a third of a long list's time.
        holder = object.__new__(Holder)
        vars(holder).update(
            fields,
            name=name,
            token=self.token,
            since=datetime.fromtimestamp(self.since_ms / 1000, UTC),
            held_for=max(0, now_ms - self.since_ms) / 1000,
            ttl=self.lease_ms / 1000,
            expires_in=(self.expires_ms - now_ms) / 1000,
            waiters=waiters,
        )
        return holder


class StoredWaiter(NamedTuple):
    seen_ms: int
    since_ms: int
    lease_ms: int  # In a database's row, negative for a direct waiter.
    limit: int
    process_id: str
    kind: Kind
    details: str

    @property
    def description(self) -> Description:
        return Description(self.kind, self.details)

    def as_caller(self, name: str, owner: str, now_ms: int) -> QueuedCaller:
        return QueuedCaller(
            name=name,
            owner=owner,
            limit=self.limit,
            since_ms=self.since_ms,
            seen_ms=self.seen_ms,
            waited=max(0, now_ms - self.since_ms) / 1000,
            **_fields_of(self.description),
        )


def _encode(details: dict[str, Any]) -> str:
    return json.dumps(details, separators=(",", ":"))


@lru_cache(maxsize=256)
def _fields_of(description: Description) -> dict[str, Any]:
    details = json.loads(description.details)
    texts = ("label", "note", "host", "thread", "site", "task_name", "task_id", "call")
    fields = {"kind": description.kind, "pid": details["pid"], "cooldown": "cooldown" in details}
    fields |= {"rate": details.get("rate", ""), "_resending": details.get("resending", "")}
    return fields | {key: details.get(key, "") for key in texts}


def _reported_fields(description: Description, now_ms: int) -> dict[str, Any]:
    reported_ms, wait, stack = json.loads(description.details)["report"]
    name, owner = wait or ("", "")
    return {
        "stack": tuple(map(Frame._make, stack)),
        "stack_age": max(0, now_ms - reported_ms) / 1000 if stack else None,
        "waiting_for": name,
        "_waiting_as": owner,
    }
