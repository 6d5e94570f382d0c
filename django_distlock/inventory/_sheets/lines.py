"""Find a sheet's header, and read the rows below it."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from django_distlock.inventory import _input
from django_distlock.inventory._items import Name
from django_distlock.inventory._sheets import cells, files
from django_distlock.inventory._sheets.cells import Flaw
from django_distlock.inventory.exceptions import InvalidInput

MAX_ROWS = 100_000
_LAST_ROW = 2**20  # A worksheet's. It bounds the empty rows.
_LAST_HEADER_ROW = 100

_COLUMNS = {"sku": "sku", "store": "store", "date": "date"}
_COLUMNS |= dict.fromkeys(["quantity", "qty", "onhand"], "quantity")

Report = Callable[[str], None]
"""Hears how far the work has come."""


class Line(NamedTuple):
    row: int
    name: Name
    units: int


class Problem(NamedTuple):
    row: int
    cause: str
    cell: str = ""

    def __str__(self) -> str:
        if self.cell:
            return _("Row %(row)s, cell %(cell)s: %(cause)s") % self._asdict()
        return _("Row %(row)s: %(cause)s") % self._asdict()


class _Header(NamedTuple):
    table: files.Table
    row: int
    columns: dict[str, int]
    width: int


def read(data: bytes, store: str, report: Report) -> tuple[list[Line], list[Problem], files.Table]:
    """The good rows, the bad, and their table. A file that cannot be read raises `InvalidInput`."""
    header = _only_header(files.tables(data))
    problems: list[Problem] = []
    rows: list[tuple[int, dict[str, Any]]] = []
    for number, row in _filled_rows(header):
        if len(rows) + len(problems) == MAX_ROWS:
            raise InvalidInput(_("The sheet has more than %s rows. Split it.") % f"{MAX_ROWS:,}")
        if isinstance(row, Flaw):
            problems.append(Problem(number, row.cause))
        else:
            rows.append((number, row))
        if number % 1000 == 0:
            report(_("Reading row %s") % f"{number:,}")
    if not rows and not problems:
        raise InvalidInput(_("There are no rows below the header."))

    dates = cells.Dates(row.get("date", "") for number, row in rows)
    quantities = [row.get("quantity", "") for number, row in rows]
    is_decimal = cells.may_have_decimal_commas(quantities, header.table.separator)
    this_row = _("this row")
    readers: dict[str, Callable[[Any], Any]] = {
        "sku": lambda cell: _input.text(cells.text(cell), "SKU"),
        "store": lambda cell: _input.store(cells.text(cell) or store),
        "date": lambda cell: _input.date(dates.read(cell)),
        "quantity": lambda cell: _input.quantity(
            cells.quantity(cell, is_decimal), this_row, may_be_zero=True
        ),
    }
    lines = []
    for number, row in rows:
        values = []
        for column, reader in readers.items():
            try:
                values.append(reader(row.get(column, "")))
            except InvalidInput as error:
                cell = f"{_letters(header.columns[column])}{number}"
                problems.append(Problem(number, str(error), cell))
        if len(values) == len(readers):
            lines.append(Line(number, Name(*values[:3]), values[3]))
    return lines, problems, header.table


def _only_header(tables: list[files.Table]) -> _Header:
    headers = [header for table in tables if (header := _header(table))]
    if not headers:
        raise InvalidInput(
            _("None of the first %s rows names the columns sku and quantity (or qty, or on_hand).")
            % _LAST_HEADER_ROW
        )
    if len(headers) > 1 and not headers[0].table.separator:
        names = ", ".join(repr(header.table.name) for header in headers)
        raise InvalidInput(_("Several sheets have stock: %s. Load one at a time.") % names)
    return min(headers, key=lambda header: header.row)


def _header(table: files.Table) -> _Header | None:
    for number, row in enumerate(islice(table.rows, _LAST_HEADER_ROW), start=1):
        if isinstance(row, Flaw):
            continue
        columns = [_COLUMNS.get(_plain(cell)) for cell in row]
        if "sku" not in columns or "quantity" not in columns:
            continue
        found = {column: index for index, column in enumerate(columns) if column}
        for column, last in found.items():
            if (first := columns.index(column)) != last:
                pair = " and ".join(f"{_letters(i)}{number} {row[i]!r}" for i in (first, last))
                problem = _("There are two %(column)s columns, %(pair)s. Remove one.")
                raise InvalidInput(problem % {"column": column, "pair": pair})
        return _Header(table, number, found, len(row))
    return None


def _filled_rows(header: _Header) -> Iterator[tuple[int, dict[str, Any] | Flaw]]:
    for number, row in enumerate(header.table.rows, start=header.row + 1):
        if number > _LAST_ROW:
            raise InvalidInput(_("The sheet goes on past row %s.") % f"{_LAST_ROW:,}")
        if isinstance(row, Flaw):
            yield number, row
        elif header.table.separator and _is_shifted(row, header):
            cause = _("It has more cells than the header. Put a cell that contains %r in quotes.")
            yield number, Flaw(cause % header.table.separator)
        elif row:
            known = {name: row[i] for name, i in header.columns.items() if i < len(row)}
            if any(str(cell).strip() for cell in known.values()):
                yield number, known


def _is_shifted(row: list[str], header: _Header) -> bool:
    """Whether a separator has split a cell, as in an unquoted 1,200."""
    if len(row) <= header.width:
        return False
    after_quantity = row[header.columns["quantity"] + 1]
    return any(map(str.strip, row[header.width :])) or bool(re.fullmatch(r"\d{3}", after_quantity))


def _plain(heading: Any) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(heading)).lower())


def _letters(index: int) -> str:
    """A column's name in a spreadsheet."""
    return (_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)
