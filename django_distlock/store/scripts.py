"""The Lua scripts, and calls to them packed for the wire."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha1
from importlib.resources import files
from typing import Any


def pack(*parts: bytes) -> bytes:
    return b"".join([b"$%d\r\n%b\r\n" % (len(part), part) for part in parts])


def milliseconds(duration: float) -> bytes:
    return b"%d" % (duration * 1000 + 0.5)


class Script:
    """``grants`` tells from a reply whether the script started or prolonged a lease."""

    def __init__(self, *parts: str, grants: Callable[[Any], bool] | None = None) -> None:
        folder = files(__package__) / "lua"
        source = b"\n".join((folder / f"{part}.lua").read_bytes() for part in ("_holders", *parts))
        self.by_digest = pack(b"EVALSHA", sha1(source, usedforsecurity=False).hexdigest().encode())
        self.by_source = pack(b"EVAL", source)
        self.grants = grants


@dataclass(slots=True)
class Call:
    script: Script
    bucket: int
    count: int
    packed_arguments: bytes
    # True once an attempt may have run without its reply arriving.
    repeated: bool = False
    send_source: bool = False

    def packed(self) -> bytes:
        command = self.script.by_source if self.send_source else self.script.by_digest
        return b"*%d\r\n%b%b" % (self.count + 2, command, self.packed_arguments)


def is_token(reply: object) -> bool:
    return isinstance(reply, int) and reply > 0


ACQUIRE = Script("_queue", "acquire", grants=is_token)
RELEASE = Script("_queue", "release")
RENEW = Script("renew", grants=any)
CONFIRM = Script("renew")
CHECK_IN = Script("_queue", "check_in")
TRANSFER = Script("transfer", grants=is_token)
RAISE_TOKEN = Script("raise_token")
EVICT = Script("_queue", "evict")
LIST_NAMES = Script("list_names")
LIST_HOLDERS = Script("_queue", "list_holders")
LIST_WAITERS = Script("_queue", "list_waiters")
CLAIM_TASK = Script("_queue", "claim_task")
START_TASK = Script("_queue", "start_task", grants=is_token)
MARK_TASK = Script("mark_task")
