"""Check the caller's arguments before anything touches the database.

An error that a wrong value causes is translated, as staff may read it. One of type is not.
"""

import datetime
import re
import reprlib
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.conf import settings
from django.utils import timezone
from django.utils.functional import Promise
from django.utils.translation import gettext as _

from django_distlock.inventory.exceptions import InvalidInput

MAX_TEXT_LENGTH = 200
MAX_NOTE_LENGTH = 500
MAX_LINES = 10_000
MAX_QUANTITY = 2**31 - 1  # The counters have 64 bits, so no real number of steps overflows them.
MAX_HOLD = datetime.timedelta(days=36_500)
UNDATED = datetime.date.min

Key = str | int | UUID

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Note:
    """What the log keeps about a step, besides its lines."""

    reference: str = ""
    reason: str = ""
    user: str = ""
    user_id: str = ""


NO_NOTE = Note()


def text(
    value: object, name: str, *, may_be_empty: bool = False, limit: int = MAX_TEXT_LENGTH
) -> str:
    if isinstance(value, bool) or not isinstance(value, Key):
        raise InvalidInput(f"The {name} must be a str, int or UUID, not {type(value).__name__}.")
    # str() of an enum's member may be its name, and of a huge int is an error.
    is_huge = isinstance(value, int) and abs(value) >= 10**limit
    result = "" if is_huge else str.__str__(value) if isinstance(value, str) else str(value)
    if is_huge or len(result) > limit:
        problem = _("The %(name)s is longer than %(limit)s characters.")
        raise InvalidInput(problem % {"name": _(name), "limit": limit})
    if not result and not may_be_empty:
        raise InvalidInput(_("The %(name)s is empty.") % {"name": _(name)})
    if found := _UNSTORABLE.search(result):
        problem = _("The %(name)s contains %(character)r, which a database cannot store.")
        raise InvalidInput(problem % {"name": _(name), "character": found[0]})
    return result


def order(value: object) -> str:
    return text(value, "order reference")


def store(value: object, name: str = "store") -> str:
    return text(value, name, may_be_empty=True)


def date(value: object) -> datetime.date | None:
    return None if value is None else _day(value)


def _day(value: object) -> datetime.date:
    if not isinstance(value, datetime.date) or isinstance(value, datetime.datetime):
        raise InvalidInput(f"The date must be a datetime.date, not {type(value).__name__}.")
    if value == UNDATED:
        raise InvalidInput(_("The date %s is reserved for undated stock.") % value)
    return value


def days(start: object, end: object) -> list[datetime.date]:
    """From `start` up to the day before `end`."""
    first, last = _day(start), _day(end)
    length = (last - first).days
    if length < 1:
        problem = _("The end, %(end)s, must be after the start, %(start)s.")
        raise InvalidInput(problem % {"end": last, "start": first})
    if length > MAX_LINES:
        raise InvalidInput(_("A range can have at most %s dates.") % f"{MAX_LINES:,}")
    return [first + datetime.timedelta(days=offset) for offset in range(length)]


def quantity(
    value: object, item: object, *, may_be_zero: bool = False, may_be_negative: bool = False
) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise InvalidInput(f"The quantity of {item} must be an int, not {reprlib.repr(value)}.")
    if abs(value) > MAX_QUANTITY:
        problem = _("The quantity of %(item)s is past the limit of %(limit)s.")
    elif value == 0 and not may_be_zero:
        problem = _("The quantity of %(item)s is zero.")
    elif value >= 0 or may_be_negative:
        return int(value)
    elif may_be_zero:
        problem = _("The quantity of %(item)s must be zero or more, not %(value)s.")
    else:
        problem = _("The quantity of %(item)s must be positive, not %(value)s.")
    raise InvalidInput(problem % {"item": item, "value": value, "limit": f"{MAX_QUANTITY:,}"})


def past(at: object) -> datetime.datetime | None:
    """When a shelf was counted, as the log keeps its times."""
    if at is None:
        return None
    if not isinstance(at, datetime.datetime):
        raise InvalidInput(f"at must be a datetime.datetime, not {type(at).__name__}.")
    if settings.USE_TZ and timezone.is_naive(at):
        raise InvalidInput("at has no time zone. Give it one with timezone.make_aware().")
    if not settings.USE_TZ and timezone.is_aware(at):
        at = timezone.make_naive(at, timezone.get_default_timezone())
    if at > timezone.now():
        raise InvalidInput(_("The time of the count, %s, is in the future.") % at)
    return at


def note(reference: object, reason: object = "", user: Any = None, *, needed_by: str = "") -> Note:
    if reference is None and needed_by:
        raise InvalidInput(f"{needed_by} needs a reference, to tell a repeat from a new one.")
    name, key = "" if user is None else user, None
    if hasattr(user, "get_username"):
        name, key = str(user.get_username() or ""), user.pk
    elif not isinstance(name, str):
        raise InvalidInput(f"The user must be a user or a name, not {type(user).__name__}.")
    if isinstance(reason, Promise):  # A translated label.
        reason = str(reason)
    return Note(
        "" if reference is None else text(reference, "reference"),
        text("" if reason is None else reason, "reason", may_be_empty=True, limit=MAX_NOTE_LENGTH),
        text(name, "user", may_be_empty=True, limit=MAX_NOTE_LENGTH),
        "" if key is None else text(str(key), "user's key"),
    )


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
