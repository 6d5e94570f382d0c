"""The Lua scripts, and calls to them, packed for the wire."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha1
from importlib.resources import files
from typing import Any


def pack(*parts: bytes) -> bytes:
    """As RESP strings. redis-py's packer takes any type, and makes a lock a fifth slower."""
    return b"".join([b"$%d\r\n%b\r\n" % (len(part), part) for part in parts])


def milliseconds(duration: float) -> bytes:
    return b"%d" % (duration * 1000 + 0.5)


def _read(name: str) -> bytes:
    source = (files(__package__) / "lua" / f"{name}.lua").read_bytes()
    return re.sub(rb"(?m)^--#include (\w+)", lambda line: _read(line[1].decode()), source)


class Script:
    """``grants`` tells from a reply whether the script started or prolonged a lease."""

    def __init__(self, name: str, grants: Callable[[Any], bool] | None = None) -> None:
        self.source = _read(name)
        self.digest = sha1(self.source, usedforsecurity=False).hexdigest().encode()
        self.by_digest = pack(b"EVALSHA", self.digest)
        self.by_source = pack(b"EVAL", self.source)
        self.grants = grants


@dataclass(slots=True)
class Call:
    script: Script
    bucket: int
    size: int  # How many strings the body has.
    body: bytes  # The number of keys, the keys and the arguments, packed.
    positions: Sequence[int] = ()  # Which of its operation's names it is about, if several.
    reply: Any = None  # The script's, or an exception.
    repeated: bool = False  # True once an attempt may have run without its reply arriving.
    send_source: bool = False

    def has_granted(self) -> bool:
        grants = self.script.grants
        return bool(grants and not isinstance(self.reply, Exception) and grants(self.reply))

    def packed(self) -> bytes:
        command = self.script.by_source if self.send_source else self.script.by_digest
        return b"*%d\r\n%b%b" % (self.size + 2, command, self.body)


def _is_token(reply: object) -> bool:
    return isinstance(reply, int) and reply > 0


ACQUIRE = Script("acquire", grants=_is_token)
CHECK_IN = Script("check_in")
RELEASE = Script("release")
RENEW = Script("renew", grants=any)
CONFIRM = Script("renew")
TRANSFER = Script("transfer", grants=_is_token)
REPORT = Script("report")
RAISE_TOKEN = Script("raise_token")
EVICT = Script("evict")
IS_HELD = Script("is_held")
LIST_NAMES = Script("list_names")
LIST_HOLDERS = Script("list_holders")
LIST_WAITERS = Script("list_waiters")
CLAIM_TASK = Script("claim_task")
START_TASK = Script("start_task", grants=_is_token)
MARK_TASK = Script("mark_task")
READ_MARK = Script("read_mark")
ADMIT = Script("admit", grants=_is_token)
TRY_PUBLISH = Script("try_publish")
