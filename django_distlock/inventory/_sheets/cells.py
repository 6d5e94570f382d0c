"""What a cell means. One that could mean two things raises `InvalidInput`."""

import datetime
import re
import reprlib
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from django.utils.translation import gettext as _

from django_distlock.inventory.exceptions import InvalidInput

_DIGITS_IN_A_SPREADSHEET = 15

# What a spreadsheet leaves of a long number, or of a formula that failed.
_RUINED = re.compile(r"\d[.,]\d+E\+\d+|\dE\+\d\d|#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
_TEXT_FORMULA = re.compile(r'="[^"]*"')
_FORMULA_STARTS = ("=", "+", "-", "@", "'")
# A spreadsheet that splits at semicolons or tabs starts a cell here too, in spite of any quotes.
_INNER_FORMULA = re.compile(r"""(?<=[;\t\r\n])(?='*"*[-=+@])""")
_INNER_ESCAPE = re.compile(r"""(?<=[;\t\r\n])'(?='*"*[-=+@])""")

_POINTED = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_WHOLE_NUMBERS = [
    re.compile(r"([+-]?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+))(?:\.0+)?", re.ASCII),
    re.compile(r"([+-]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+))(?:,0+)?", re.ASCII),
    re.compile(r"([+-]?[1-9]\d{0,2}(?:[ '\u2019]\d{3})+)(?:[.,]0+)?", re.ASCII),
]

_MIDNIGHT = re.compile(r"(?:[ T]0?0:00(?::00(?:\.0+)?)?| 12:00(?::00)? AM)$")
# The formats of a date, by the order of its parts. Points are never used with the month first.
_DATE_FORMATS = {
    "": [
        *("%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
        *("%d/%b/%Y", "%d/%B/%Y", "%d/%b/%y", "%b/%d/%Y", "%B/%d/%Y"),
    ],
    "day": ["%d/%m/%Y", "%d/%m/%y"],
    "month": ["%m/%d/%Y", "%m/%d/%y"],
    "year": ["%y/%m/%d"],
}


@dataclass(frozen=True)
class Flaw:
    """Stands for a cell or a row that cannot be read."""

    cause: str


@lru_cache(maxsize=4096)  # A log repeats most of its text.
def escaped(text: str) -> str:
    """Text that no spreadsheet takes for a formula, and that `text` reads back whole."""
    text = _INNER_FORMULA.sub("'", text)
    is_formula = unicodedata.normalize("NFKC", text[:1]).startswith(_FORMULA_STARTS)
    return f"'{text}" if is_formula or text != text.strip() or _RUINED.fullmatch(text) else text


def text(cell: Any) -> str:
    if isinstance(cell, str):
        typed = _INNER_ESCAPE.sub("", cell).lstrip()
        if typed.startswith("'"):
            return typed[1:]
        if _RUINED.fullmatch(typed := typed.rstrip()):
            raise _refusal(_("%s is not what was typed. Format the column as text."), typed)
        # As some programs keep leading zeros.
        return typed[2:-1] if _TEXT_FORMULA.fullmatch(typed) else typed
    if _is_whole(cell) and abs(cell) < 10**_DIGITS_IN_A_SPREADSHEET:
        return str(int(cell))
    raise _refusal(_("%s may not be what was typed. Format the column as text."), cell)


def may_have_decimal_commas(column: Iterable[Any], separator: str) -> bool:
    """Semicolons go with them. Among tabs, some programs give every quantity three decimals."""
    return separator == ";" or (
        separator == "\t" and all(cell.strip().endswith(",000") for cell in column)
    )


def quantity(cell: Any, may_be_decimal: bool) -> int:
    if _is_whole(cell):
        return int(cell)
    if not isinstance(cell, str):
        raise _refusal(_("%s is not a whole number."), cell)
    if not (cell := unicodedata.normalize("NFKC", cell).strip().removeprefix("'")):
        raise InvalidInput(_("The quantity is missing."))
    if _POINTED.fullmatch(cell) or (may_be_decimal and re.fullmatch(r"[1-9]\d{0,2},000", cell)):
        raise _refusal(_("%s may have thousands or decimals. Write it in digits alone."), cell)
    for pattern in _WHOLE_NUMBERS if len(cell) < 100 else ():
        if match := pattern.fullmatch(cell):
            return int(re.sub(r"[^\d-]", "", match[1]))
    raise _refusal(_("%s is not a whole number."), cell)


class Dates:
    """Reads a column of dates. One such as 31/01/2030 settles the order of the others."""

    def __init__(self, column: Iterable[Any]) -> None:
        column = set(column)
        self._readings = {cell: _readings(cell) for cell in column if isinstance(cell, str)}
        certain = [found for found in self._readings.values() if len(found) == 1]
        self._orders = set().union(*certain) - {""}
        # Excel reads 03/04/2030 in its own order, and leaves as text what it then cannot read.
        self._may_be_swapped = bool(self._orders) and all(
            cell.day <= 12 for cell in column if isinstance(cell, datetime.date)
        )

    def read(self, cell: Any) -> datetime.date | None:
        if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
            cell = cell.date()
        if type(cell) is datetime.date:
            if self._may_be_swapped and cell.day != cell.month:
                problem = _(
                    "%s may have its day and month swapped, as other dates were left as text. "
                    "Write those as 2030-05-17, and check this one."
                )
                raise _refusal(problem, cell)
            return cell
        if isinstance(cell, str) and not cell.strip():
            return None
        if not (found := self._readings.get(cell)):
            raise _refusal(_("%s is not a day. Write it as 2030-05-17."), cell)
        settled = {day for order, day in found.items() if {order} == self._orders}
        if len(days := settled or set(found.values())) > 1:
            either = _(" or ").join(sorted(map(str, days)))
            problem = _("%(cell)r may be %(either)s. Write it in that way.")
            raise InvalidInput(problem % {"cell": cell, "either": either})
        return days.pop()


def _readings(cell: str) -> dict[str, datetime.date]:
    """The day that it names, for each order of its parts in which it names one."""
    cell = _MIDNIGHT.sub("", unicodedata.normalize("NFKC", cell).strip().removeprefix("'"))
    if re.fullmatch(r"\d{4}-\d\d-\d\d", cell):  # Many times faster than the formats.
        with suppress(ValueError):
            return {"": datetime.date.fromisoformat(cell)}
    cell = re.sub(r"[-/, ]+", "/", cell)
    found: dict[str, datetime.date] = {}
    if not re.fullmatch(r"\w{1,9}[/.]\w{1,9}[/.]\d{1,4}", cell):  # Each failed format is slow.
        return found
    for order, formats in _DATE_FORMATS.items():
        for pattern in formats:
            with suppress(ValueError):
                found[order] = datetime.datetime.strptime(cell, pattern).date()
    return found


def _is_whole(cell: Any) -> bool:
    return type(cell) is int or (type(cell) is float and cell.is_integer())


def _refusal(problem: str, cell: Any) -> InvalidInput:
    return InvalidInput(cell.cause if isinstance(cell, Flaw) else problem % reprlib.repr(str(cell)))
