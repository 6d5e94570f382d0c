"""Check the caller's arguments before anything touches the database."""

import datetime
import re
import reprlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any
from uuid import UUID

from django.db import router
from django.utils import timezone

from .exceptions import InvalidInput
from .models import MAX_TEXT_LENGTH, UNDATED, Inventory

MAX_LINES = 10_000
MAX_QUANTITY = 2**31 - 1  # The counters have 64 bits, so no real number of steps overflows them.
MAX_HOLD = datetime.timedelta(days=36_500)

Key = str | int | UUID
Lines = Mapping[Inventory, int] | Iterable[tuple[Inventory, int]]

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def alias(using: str | None) -> str:
    return using or router.db_for_write(Inventory)


def text(value: object, name: str, *, may_be_empty: bool = False) -> str:
    if isinstance(value, bool) or not isinstance(value, Key):
        raise InvalidInput(f"The {name} must be a str, int or UUID, not {type(value).__name__}.")
    # str() of an enum's member may be its name, and of a huge int is an error.
    if isinstance(value, int) and abs(value) >= 10**MAX_TEXT_LENGTH:
        raise InvalidInput(f"The {name} is longer than {MAX_TEXT_LENGTH} characters.")
    result = str.__str__(value) if isinstance(value, str) else str(value)
    if not result and not may_be_empty:
        raise InvalidInput(f"The {name} is empty.")
    if len(result) > MAX_TEXT_LENGTH:
        raise InvalidInput(f"The {name} is longer than {MAX_TEXT_LENGTH} characters.")
    if found := _UNSTORABLE.search(result):
        raise InvalidInput(f"The {name} contains {found[0]!r}, which a database cannot store.")
    return result


def order(value: object) -> str:
    return text(value, "order reference")


def reference(value: object) -> str:
    return "" if value is None else text(value, "reference")


def date(value: object) -> datetime.date | None:
    if value is None:
        return None
    if not isinstance(value, datetime.date) or isinstance(value, datetime.datetime):
        raise InvalidInput(f"The date must be a datetime.date, not {type(value).__name__}.")
    if value == UNDATED:
        raise InvalidInput(f"The date {value} is reserved for undated stock.")
    return value


def quantity(value: object, item: object, *, may_be_negative: bool = False) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise InvalidInput(f"The quantity of {item} must be an int, not {reprlib.repr(value)}.")
    if abs(value) > MAX_QUANTITY:
        raise InvalidInput(f"The quantity of {item} is past the limit of {MAX_QUANTITY:,}.")
    if value == 0:
        raise InvalidInput(f"The quantity of {item} is zero.")
    if value < 0 and not may_be_negative:
        raise InvalidInput(f"The quantity of {item} must be positive, not {value}.")
    return int(value)


def lines(given: Lines, using: str) -> dict[int, int]:
    """Total quantities by key. The instances' counters are ignored, so they may be stale."""
    pairs: Any = given.items() if isinstance(given, Mapping) else given
    if not isinstance(pairs, Iterable):
        raise InvalidInput(f"The lines must be a mapping or pairs, not {type(given).__name__}.")
    totals: Counter[int] = Counter()
    for number, pair in enumerate(pairs, start=1):
        if number > MAX_LINES:
            raise InvalidInput(f"An order can have at most {MAX_LINES:,} lines.")
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InvalidInput(f"Line {number} is not a pair of an Inventory and a quantity.")
        item, amount = pair
        key = _key(item, number, using)
        totals[key] = quantity(totals[key] + quantity(amount, item), item)
    if not totals:
        raise InvalidInput("There are no lines.")
    return dict(totals)


def _key(item: object, number: int, using: str) -> int:
    if not isinstance(item, Inventory):
        raise InvalidInput(f"Line {number} must name an Inventory, not {type(item).__name__}.")
    if not isinstance(item.pk, int) or not 0 < item.pk < 2**63:
        raise InvalidInput(f"Line {number} names an Inventory that is not saved.")
    # The same key is other stock in another database, unless that is a replica.
    source = item._state.db
    if source not in (None, using) and router.db_for_write(Inventory, instance=item) != using:
        raise InvalidInput(f"{item} is from database {source!r}, but this step uses {using!r}.")
    return item.pk


def deadline(expires_in: object) -> datetime.datetime | None:
    if expires_in is None:
        return None
    if isinstance(expires_in, datetime.timedelta):
        expires_in = expires_in.total_seconds()
    if isinstance(expires_in, bool) or not isinstance(expires_in, int | float):
        kind = type(expires_in).__name__
        raise InvalidInput(f"expires_in must be seconds or a timedelta, not {kind}.")
    if not 0 <= expires_in <= MAX_HOLD.total_seconds():
        raise InvalidInput(f"expires_in must be from 0 seconds to {MAX_HOLD.days:,} days.")
    now = timezone.now()
    # Without USE_TZ these differ when the clocks change, and the earlier would cut the hold short.
    by_the_wall = now + datetime.timedelta(seconds=expires_in)
    by_the_second = datetime.datetime.fromtimestamp(now.timestamp() + expires_in, now.tzinfo)
    return max(by_the_wall, by_the_second)
