"""The tables of a CSV file or an xlsx workbook, as rows of cells."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from django_distlock.inventory._sheets.cells import Flaw
from django_distlock.inventory.exceptions import InvalidInput

MAX_BYTES = 30_000_000
MAX_UNPACKED_BYTES = 100_000_000

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell\s+ref="([A-Z]{1,3})(\d{1,7}):[A-Z]+(\d{1,7})"')
_UNCALCULATED = re.compile(
    rb'<c r="([A-Z]{1,3})(\d{1,7})"(?: s="\d+")?><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)
_CODE_FORMAT = re.compile(r"[^.,\[]*00")  # Such as "SKU-"000, and not 0.00 or #,000.

Row = list[Any] | Flaw


class Table(NamedTuple):
    name: str
    rows: Iterator[Row]
    separator: str = ""
    """Empty for a worksheet."""
    has_code_page: bool = False
    """Whether it was read as Windows-1252, which its bytes cannot tell from other code pages."""


def tables(data: bytes) -> list[Table]:
    """A workbook's visible sheets, or a text as each separator would split it."""
    if not data:
        raise InvalidInput(_("The file is empty."))
    if len(data) > MAX_BYTES:
        raise InvalidInput(_("The file is larger than %s MB.") % (MAX_BYTES // 10**6))
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InvalidInput(_("This is an xls file, or has a password. Save it as xlsx or CSV."))
    try:
        return _worksheets(data) if data.startswith(b"PK\3\4") else _texts(data)
    except ImportError as error:
        problem = _("Reading this file needs %s. Install django-distlock[sheets].")
        raise InvalidInput(problem % error.name) from error


def _texts(data: bytes) -> list[Table]:
    from bs4 import UnicodeDammit

    # By the byte-order mark, or else in this order. Statistics misjudge a few accented SKUs.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    text = decoded.unicode_markup
    is_known = str(decoded.original_encoding).startswith(("utf", "cp1252"))
    if text is None or not is_known or decoded.contains_replacement_characters:
        raise InvalidInput(_("The file's encoding is unknown. Save it as xlsx or as CSV UTF-8."))
    has_code_page = decoded.original_encoding == "cp1252"
    return [Table("", _records(text, each), each, has_code_page) for each in ",;\t"]


def _records(text: str, separator: str) -> Iterator[Row]:
    # Strict, or a quote that is never closed would swallow the rows below it.
    lines = io.StringIO(text, newline="")
    records = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        try:
            yield next(records)
        except StopIteration:
            return
        except csv.Error as error:
            yield Flaw(_("Its quotation marks do not pair up, or it is too long (%s).") % error)


def _worksheets(data: bytes) -> list[Table]:
    import openpyxl

    with _reading_a_workbook():
        # zipfile unpacks no more of a member than the size that it declares.
        unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
    if unpacked > MAX_UNPACKED_BYTES:
        problem = _("The workbook unpacks to more than %s MB. Save its sheet as CSV.")
        raise InvalidInput(problem % (MAX_UNPACKED_BYTES // 10**6))
    with _reading_a_workbook(), warnings.catch_warnings(action="ignore"):  # Of styles, mostly.
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    return [Table(sheet.title, _rows(sheet)) for sheet in visible]


def _rows(sheet: Any) -> Iterator[Row]:
    from openpyxl.utils import column_index_from_string

    with _reading_a_workbook():
        sheet.reset_dimensions()  # Some programs declare too few rows.
        # Both of these read as empty cells, and a streamed sheet does not tell them apart.
        source = sheet._get_source().read()
        merge = Flaw(_("It is merged with the cell above. Give each row its own."))
        formula = Flaw(_("Its formula has no value yet. Open the workbook and save it."))
        spans = [(c, int(top) + 1, int(end), merge) for c, top, end in _MERGED.findall(source)]
        spans += [(c, int(row), int(row), formula) for c, row in _UNCALCULATED.findall(source)]
        starts: dict[int, dict[int, tuple[int, Flaw]]] = {}
        for column, first, last, flaw in spans:
            index = column_index_from_string(column.decode()) - 1
            if first <= last:
                starts.setdefault(first, {})[index] = last, flaw
        flaws: dict[int, tuple[int, Flaw]] = {}
        for number, row in enumerate(sheet.iter_rows(), start=1):
            cells = [_value(cell) for cell in row]
            flaws = {index: span for index, span in flaws.items() if span[0] >= number}
            flaws |= starts.get(number, {})
            for index, (_last, flaw) in flaws.items():
                cells += [""] * (index + 1 - len(cells))
                cells[index] = flaw
            yield cells


def _value(cell: Any) -> Any:
    if cell.value is None:
        return ""
    if type(cell.value) is int and set(zeros := cell.number_format) == {"0"}:
        is_padded = len(digits := str(cell.value)) < len(zeros)
        return digits.zfill(len(zeros)) if is_padded else cell.value
    if type(cell.value) is int and _CODE_FORMAT.match(cell.number_format):
        return Flaw(_("It holds %s, but shows other text. Type that as text.") % cell.value)
    return cell.value


@contextmanager
def _reading_a_workbook() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # openpyxl lets out whatever a damaged part happens to cause.
        problem = _("The file is damaged, or is no xlsx workbook (%s).")
        raise InvalidInput(problem % error) from error
