"""Names as they travel through URLs, forms and the admin's log.

A name can hold what none of those keeps intact, and can be longer than web servers let a URL be.
Its key is its start in hexadecimal, followed by a digest if there is more.
"""

import re
from collections.abc import Collection
from hashlib import sha256
from typing import NamedTuple, Self

from django_distlock._lock import Holder, held_names, holders_of
from django_distlock._support.text import decode, encode

_SPELLED_OUT = 100
KEY_PATTERN = "[0-9a-f-]{2,900}"


class Choice(NamedTuple):
    """One holder that an operator was shown. The token tells it from any later holder."""

    key: str
    token: int

    def __str__(self) -> str:
        return f"{self.key}.{self.token}"

    @classmethod
    def of(cls, held: Holder) -> Self:
        return cls(key_of(held.name), held.token)

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(rf"({KEY_PATTERN})\.([0-9]{{1,20}})", text)
        if not match:
            raise ValueError("This does not identify a holder.")
        title_of(match[1])
        return cls(match[1], int(match[2]))


def key_of(name: str) -> str:
    start = encode(name[:_SPELLED_OUT]).hex()
    if len(name) <= _SPELLED_OUT:
        return start
    return f"{start}-{sha256(encode(name)).hexdigest()}"


def title_of(key: str) -> str:
    """As much of the name as the key tells. Raises ``ValueError`` if it is no key."""
    start, is_cut, _digest = key.partition("-")
    return decode(bytes.fromhex(start)) + ("…" if is_cut else "")


def holders_by_key(keys: Collection[str]) -> list[Holder]:
    if any("-" in key for key in keys):
        return holders_of(name for name in held_names() if key_of(name) in keys)
    return holders_of(map(title_of, keys))
