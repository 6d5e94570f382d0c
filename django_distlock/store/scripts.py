"""The Lua scripts, and calls to them packed for the wire."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha1
from importlib.resources import files
from typing import Any


def pack(*parts: bytes) -> bytes:
    return b"".join([b"$%d\r\n%b\r\n" % (len(part), part) for part in parts])


def milliseconds(duration: float) -> bytes:
    return b"%d" % (duration * 1000 + 0.5)


def _read(name: str) -> bytes:
    source = (files(__package__) / "lua" / f"{name}.lua").read_bytes()
    return re.sub(rb"(?m)^--#include (\w+)", lambda line: _read(line[1].decode()), source)


class Script:
    """``grants`` tells from a reply whether the script started or prolonged a lease."""

    def __init__(self, name: str, grants: Callable[[Any], bool] | None = None) -> None:
        source = _read(name)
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


ACQUIRE = Script("acquire", grants=is_token)
RELEASE = Script("release")
RENEW = Script("renew", grants=any)
CONFIRM = Script("renew")
CHECK_IN = Script("check_in")
TRANSFER = Script("transfer", grants=is_token)
RAISE_TOKEN = Script("raise_token")
EVICT = Script("evict")
LIST_NAMES = Script("list_names")
LIST_HOLDERS = Script("list_holders")
LIST_WAITERS = Script("list_waiters")
CLAIM_TASK = Script("claim_task")
START_TASK = Script("start_task", grants=is_token)
MARK_TASK = Script("mark_task")
