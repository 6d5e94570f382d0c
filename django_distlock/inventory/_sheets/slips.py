"""New items that are more likely a slip, or a spreadsheet's doing.

Loaded, such a row would put its units on an item that nobody sells, and leave the real one wrong.
"""

import datetime
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator

from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext as _

from django_distlock.inventory._items import Name
from django_distlock.inventory._sheets.files import Table
from django_distlock.inventory.models import Inventory

_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum|summe|gesamt|totaal|totale", re.IGNORECASE)
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_TURNED_INTO_A_DATE = re.compile(rf"\d\d?-{_MONTH}|{_MONTH}-\d\d")

# Windows' Latin code pages agree on these. Beside no ASCII letter, they may be another alphabet.
_SHARED = "[ÄÉÓÖÜßäéóöü©®°™€]{1,2}"
_LATIN = re.compile(rf"(?<=[A-Za-z]){_SHARED}|{_SHARED}(?=[A-Za-z])")

Slips = Iterator[tuple[Name, str]]


def among(new: Collection[Name], table: Table, using: str) -> dict[Name, str]:
    """The first cause of doubt in each."""
    if not new:
        return {}
    stock = Inventory.objects.using(using)
    skus, stores = (
        set(stock.values_list(field, flat=True).distinct()) for field in ("sku", "store")
    )
    slips = [
        *_garbled(new, skus | stores, table),
        *_no_skus(name for name in new if name.sku not in skus),
        *_twins(new, "sku", skus),
        *_twins(new, "store", stores | _first_spellings(new, stores)),
        *_out_of_pattern(new, using),
    ]
    return dict(reversed(slips))


def _garbled(new: Iterable[Name], known: Collection[str], table: Table) -> Slips:
    for name in new:
        for text in (name.sku, name.store):
            if text in known:
                continue
            if "\ufffd" in text or (table.separator and "?" in text):
                cause = _("%r is new, and may have lost letters. Save the original as xlsx.")
                yield name, cause % text
            elif table.has_code_page and not _LATIN.sub("", text).isascii():
                cause = _(
                    "%r is new, and the file does not say which alphabet it is in. "
                    "Save it as xlsx or as CSV UTF-8."
                )
                yield name, cause % text


def _no_skus(new: Iterable[Name]) -> Slips:
    for name in new:
        if _TOTAL.fullmatch(name.sku):
            yield name, _("%r looks like a total, not a SKU. Remove the row.") % name.sku
        elif _TURNED_INTO_A_DATE.fullmatch(name.sku):
            yield name, _advised(_("%r looks like a SKU that was taken for a date.") % name.sku)


def _twins(new: Iterable[Name], field: str, known: Collection[str]) -> Slips:
    alike = {_folded(text): text for text in sorted(known, key=len)}
    for name in new:
        if (text := getattr(name, field)) and text not in known:
            twin = alike.get(_folded(text))
            if twin and _zeros(twin) >= _zeros(text):  # Zeros get lost, but are not added.
                cause = _("There is no %(text)r, but there is %(twin)r.")
                yield name, _advised(cause % {"text": text, "twin": twin})


def _first_spellings(new: Iterable[Name], known: Iterable[str]) -> set[str]:
    """Of each store, so that one sheet does not open it twice."""
    spellings = {_folded(store): store for store in known}
    return {spellings.setdefault(_folded(name.store), name.store) for name in new}


def _out_of_pattern(new: Collection[Name], using: str) -> Slips:
    """A column was missed under another heading, or `date` is the day of the count."""
    stock = Inventory.objects.using(using)
    undated, dated, storeless, stored = (
        set(rows.values_list("sku", flat=True).distinct())
        for rows in (
            *(stock.filter(date=None), stock.exclude(date=None)),
            *(stock.filter(store=""), stock.exclude(store="")),
        )
    )
    is_calendar = _is_calendar([name for name in new if name.date])
    for name in new:
        sku = name.sku
        if name.date and sku not in dated and (sku in undated or not is_calendar):
            cause = _(
                "%r does not seem to be sold by the day. If date is the day of the count or the "
                "delivery, rename that column. If not, create the item with a restock first."
            )
            yield name, cause % sku
        elif not name.date and sku in dated and sku not in undated:
            yield name, _advised(_("%r is sold by the day, and the row has no date.") % sku)
        elif not name.store and sku in stored and sku not in storeless:
            yield name, _advised(_("%r is kept in stores, and the row names none.") % sku)


def _is_calendar(dated: Collection[Name]) -> bool:
    """Whether some day is yet to come, or something has several."""
    today = timezone.localdate() if settings.USE_TZ else datetime.date.today()
    has_several = len({(name.sku, name.store) for name in dated}) < len(dated)
    return has_several or any(name.date and name.date > today for name in dated)


def _advised(cause: str) -> str:
    return f"{cause} {_('Correct the row, or create the item with a restock first.')}"


def _folded(text: str) -> str:
    """Without what people and spreadsheets lose, or cannot see."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    if not plain.isascii():
        plain = "".join(char for char in plain if unicodedata.category(char) != "Cf")
    return " ".join(plain.split()).lstrip("0'")


def _zeros(text: str) -> int:
    return len(text) - len(text.lstrip("0"))
