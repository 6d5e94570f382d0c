"""What Redis stores about holders and waiters. A stored format: only add keys to the details."""

import json
import socket
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal

Kind = Literal["exclusive", "shared", "counted", "task"]


@lru_cache(maxsize=1024)
def describe_holder(pid: int, kind: Kind, thread: str, site: str, label: str, **more: str) -> bytes:
    details = {"host": socket.gethostname(), "pid": pid, "thread": thread, "site": site}
    return f"{kind} {json.dumps(details | {'label': label} | more, separators=(',', ':'))}".encode()


@dataclass(frozen=True, slots=True, kw_only=True)
class Caller:
    name: str
    kind: Kind
    label: str
    host: str
    pid: int
    thread: str
    site: str
    task_name: str
    task_id: str

    def describe(self) -> str:
        return f"{self.host} pid {self.pid}, {self.thread!r} at {self.site}"


@dataclass(frozen=True, slots=True, kw_only=True)
class HeldLock(Caller):
    """One holder of a lock. Times are by Redis's clock, and durations in seconds."""

    token: int
    since: datetime
    held_for: float
    ttl: float
    expires_in: float
    waiters: int


@dataclass(frozen=True, slots=True, kw_only=True)
class QueuedCaller(Caller):
    waited: float


def parse_holder(name: str, record: bytes, now_ms: int, waiters: int = 0) -> HeldLock:
    expires, lease, token, since, holder = record.split(b" ", 4)
    return HeldLock(
        name=name,
        token=int(token),
        since=datetime.fromtimestamp(int(since) / 1000, UTC),
        held_for=max(0, now_ms - int(since)) / 1000,
        ttl=int(lease) / 1000,
        expires_in=(int(expires) - now_ms) / 1000,
        waiters=waiters,
        **_parse_caller(holder),
    )


def parse_waiter(name: str, record: bytes, now_ms: int) -> QueuedCaller:
    _seen, since, _lease, _limit, _direct, _channel, holder = record.split(b" ", 6)
    return QueuedCaller(
        name=name, waited=max(0, now_ms - int(since)) / 1000, **_parse_caller(holder)
    )


@lru_cache(maxsize=256)
def _parse_caller(holder: bytes) -> dict[str, Any]:
    kind, _, encoded = holder.decode().partition(" ")
    details = json.loads(encoded)
    texts = ("label", "host", "thread", "site", "task_name", "task_id")
    return {"kind": kind, "pid": details["pid"]} | {key: details.get(key, "") for key in texts}
