"""`manage.py inventory load`, and sheets as people save them."""

import datetime
import io
import sys
import zipfile

import openpyxl
import pytest
import time_machine
from django.core.management import CommandError
from django.utils import timezone

from django_distlock.inventory import _sql, ledger, signals
from django_distlock.inventory._sheets import files, lines, loading
from tests.inventory.helpers import command, counters, everything, only_on, shelves

pytestmark = pytest.mark.oldest

CLEAN = "sku,store,date,quantity\n007,Zürich,2030-04-03,1200\nTee™,,2030-01-31,0\n"
LOADED = {"007 at Zürich on 2030-04-03": 1200, "Tee™ on 2030-01-31": 0}
HEADER = ["sku", "store", "date", "quantity"]


@pytest.fixture(autouse=True)
def before_the_sheets_dates():
    with time_machine.travel(datetime.datetime(2029, 6, 1, 12, tzinfo=datetime.UTC)):
        yield


@pytest.fixture
def load(database, tmp_path):
    def load(content, *options, reference="r", **more):
        path = tmp_path / "sheet"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return command("load", path, *options, reference=reference, **more)

    return load


@pytest.fixture
def refusal(load):
    """All that a load says as it fails, having changed nothing."""

    def refusal(*args, **options):
        before, errors = everything(), io.StringIO()
        with pytest.raises(CommandError) as failure:
            load(*args, stderr=errors, **options)
        assert everything() == before
        return f"{errors.getvalue()}{failure.value}"

    return refusal


def workbook(*sheets, edit=lambda sheet: None):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        edit(sheet)
    book.save(saved)
    return saved.getvalue()


def repacked(data, change):
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(packed, "w", 8) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)))
    return packed.getvalue()


class TestSteps:
    @pytest.fixture(autouse=True)
    def several_batches(self, database, monkeypatch):
        monkeypatch.setattr(_sql, "MAX_LINES", 2)
        yield
        assert ledger.audit() == []

    def test_a_count_covers_stores_and_dates_and_is_safe_to_repeat(self, load, mug, cap):
        sheet = "sku,store,date,qty\nMUG,,,6\nCAP,,,5\nMUG,York,,2\nBED,York,2030-01-01,3\n"
        before = everything()
        assert load(sheet, "--dry-run").splitlines() == [
            *("MUG: 10 -> 6", "MUG at York: new -> 2", "BED at York on 2030-01-01: new -> 3"),
            "Nothing was loaded. New items: 2. Changed: 1. Unchanged: 1. Already in the log: 0.",
        ]
        assert everything() == before
        load(sheet)
        ledger.restock("MUG", -1)
        assert load(sheet).startswith("Nothing was loaded.")
        assert shelves() == {"MUG": 5, "CAP": 5, "MUG at York": 2, "BED at York on 2030-01-01": 3}

    def test_a_delivery_adds_up_and_signals_each_item_once(self, load, refusal, mug):
        heard = []

        def hear(inventory, **details):
            heard.append((str(inventory), inventory.available))

        signals.restocked.connect(hear)
        for _ in range(2):
            sheet = "sku,qty,store\nMUG,1\nPOT,0\nMUG,2\nMUG,4,Ely\nPEN,1\n"
            load(sheet, "--restock", "--store=York")
        signals.restocked.disconnect(hear)
        assert heard == [("MUG at York", 3), ("MUG at Ely", 4), ("PEN at York", 1)]
        assert shelves() == {"MUG": 10, **dict(heard)}
        assert "Row 2: Restock 'r'" in refusal("sku,qty,store\nMUG,5,Ely", "--restock")

    def test_a_late_count_leaves_a_sale_sold(self, load, mug):
        ledger.freeze("o", {mug: 4})
        at = timezone.localtime().replace(tzinfo=None)
        ledger.deduct("o")
        load("sku,qty\nMUG,9", f"--at={at}")
        assert counters(mug) == (5, 0, 4)

    def test_every_bad_row_is_listed(self, refusal, mug, cap):
        ledger.freeze("o", {mug: 4})
        ledger.count({"CAP": 5, "007": 1}, reference="r")
        sheet = "Title\n\nsku,qty\nMUG,3\nCAP,4\nPOT,1\n\nPOT,1\n,2\nPEN,-1\nmug,1\n7,1\nTotal,12"
        assert [line[:34] for line in refusal(sheet).splitlines()] == [
            "Row 4: Not enough stock: MUG (held",
            "Row 5: Count 'r' of CAP was 5, not",
            "Row 8: POT is also counted in row ",
            "Row 9, cell A9: The SKU is empty.",
            "Row 10, cell B10: The quantity of ",
            "Row 11: There is no 'mug', but the",
            "Row 12: There is no '7', but there",
            "Row 13: 'Total' looks like a total",
            "Nothing has changed. Rows to corre",
        ]

    def test_an_order_that_comes_after_the_check_refuses_it_all(self, load, mug, monkeypatch):
        def order_and_record(*args, record=loading.Load.record):
            ledger.freeze("o", {mug: 4})
            return record(*args)

        monkeypatch.setattr(loading.Load, "record", order_and_record)
        with pytest.raises(CommandError, match="held 4, counted 3"):
            load("sku,qty\nA,1\nB,1\nC,1\nMUG,3")
        assert shelves() == {"MUG": 10}


@only_on("sqlite")
class TestFiles:
    @pytest.mark.parametrize(
        "content",
        [
            *(CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
            *(CLEAN.replace(",", separator) for separator in (";", "\t", ", ")),
            *(CLEAN.replace("\n", end) for end in ("\r", "\r\n", ",\n\n,,,\n")),
            f'sep=,\n"Stock" of May; sku\n\n{CLEAN}',
            CLEAN.replace("sku", " SKU").replace("quantity", "On Hand").replace("\n", ",x\n"),
            *(
                CLEAN.replace(",", ";").replace("1200", number)
                for number in ("1,200", "1200.0", "1,200.00", "1.200,00", "1\xa0200", "1'200")
            ),
            *(
                CLEAN.replace("2030-04-03", first).replace("2030-01-31", second)
                for first, second in (
                    ("03/04/2030", "31/01/2030"),
                    ("4/3/30", "1/31/30"),
                    ("03.04.2030", "2030/1/31"),
                    ("3-Apr-30", '"January 31, 2030"'),
                    ("2030-04-03 00:00:00", "2030-01-31T00:00"),
                )
            ),
            *(CLEAN.replace("007", sku) for sku in ("'007", '="007"')),
        ],
    )
    def test_text_reads_like_a_clean_file(self, load, content):
        load(content)
        assert shelves() == LOADED

    def test_so_does_a_workbook(self, load):
        def show_zeros(sheet):
            sheet["B4"].number_format = "000"

        rows = [
            *(["Stock"], [], [None, *HEADER]),
            [None, 7, "Zürich", datetime.date(2030, 4, 3), 1200.0, "a remark"],
            *([], [None, "Tee™", None, "31 Jan 2030", "0"]),
        ]
        data = workbook([["Read me"]], rows, edit=show_zeros)
        load(repacked(data, lambda part: part.replace(b'ref="A1:F6"', b'ref="A1:F4"')))
        assert shelves() == LOADED

    @pytest.mark.parametrize(
        ("content", "cause"),
        [
            ("sku,qty,date\nA,1,03/04/2030", "C2: '03/04/2030' may be 2030-03-04 or 2030-04-03"),
            ("sku,qty,date\nA,1,3/4/2030\nB,1,1/31/2030\nC,1,31/1/2030", "C2: '3/4/2030' may be"),
            ("sku,qty,date\nA,1,47620", "C2: '47620' is not a day"),
            ("sku,qty\nA,1.200", "B2: '1.200' may have thousands or decimals"),
            ("sku;qty\nA;5,000", "B2: '5,000' may have thousands or decimals"),
            ("sku\tqty\nA\t5,000\nB\t12,000", "B3: '12,000' may have thousands or decimals"),
            ("sku;qty\nA;1,5", "B2: '1,5' is not a whole number"),
            ("sku,qty\nA,1,200", "Row 2: It has more cells than the header"),
            ("sku,qty,note\nA,1,200,", "Row 2: It has more cells than the header"),
            ("sku,qty\nA", "B2: The quantity is missing"),
            ("sku,qty\nA,2147483648", "past the limit"),
            ("sku,qty\n5.01235E+12,1", "A2: '5.01235E+12' is not what was typed"),
            ('sku,qty,note\nA,1,"open\nB,2,', "Row 2: Its quotation marks do not pair up"),
            ("sku,qty,on_hand\nA,1,1", "two quantity columns, B1 'qty' and C1 'on_hand'"),
            ("item,qty\nA,1", "names the columns sku and quantity"),
            ("sku,qty\n", "no rows below the header"),
            ("", "is empty"),
            (b"sku,qty\nM\x81g,1", "encoding is unknown"),
            (b"\xd0\xcf\x11\xe0", "Save it as xlsx"),
            (b"PK\3\4", "damaged"),
        ],
    )
    def test_doubt_is_refused_with_its_cause(self, refusal, content, cause):
        assert cause in refusal(content)

    def test_so_is_doubt_in_a_workbook(self, refusal):
        day, noon = datetime.date(2030, 3, 1), datetime.datetime(2030, 3, 1, 12)
        rows = [
            HEADER,
            [day, "Ely", noon, True],
            [10**16, None, None, "=1+1"],
            ["#N/A", "", 5, 0.5],
        ]
        said = refusal(workbook(rows, edit=lambda sheet: sheet.merge_cells("B2:B3")))
        cells = [line.split()[3] for line in said.splitlines()[:-1]]
        assert sorted(cells) == ["A2:", "A3:", "A4:", "B3:", "C2:", "C4:", "D2:", "D3:", "D4:"]
        assert "B3: It is merged" in said
        assert "Several sheets" in refusal(workbook(rows, rows))
        assert "damaged" in refusal(repacked(workbook(rows), lambda x: x.replace(b"</row>", b"")))

    def test_a_formula_without_a_value_is_no_empty_cell(self, refusal):
        said = refusal(workbook([HEADER, ["A", "=F1", None, 1], ["=F2", None, None, "=F3"]]))
        assert [f"{cell}: Its formula" in said for cell in ("B2", "A3", "D3")] == [True] * 3

    def test_a_number_that_is_shown_as_a_code(self, load, refusal):
        def formatted(cell, pattern):
            def edit(sheet):
                sheet[cell].number_format = pattern

            return workbook([HEADER, [7, "", None, 5]], edit=edit)

        assert "A2: It holds 7, but shows other text" in refusal(formatted("A2", '"SKU-"000'))
        load(formatted("D2", "#,##0.00"))
        assert shelves() == {"7": 5}

    def test_dates_that_excel_has_read_only_in_part(self, load, refusal):
        rows = [HEADER, ["A", "", datetime.date(2030, 3, 4), 1], ["A", "", "31/01/2030", 1]]
        assert "C2: '2030-03-04' may have its day and month swapped" in refusal(workbook(rows))
        load(workbook([*rows, ["A", "", datetime.date(2030, 3, 14), 1]]))
        assert set(shelves()) == {f"A on 2030-{day}" for day in ("03-04", "01-31", "03-14")}

    def test_limits(self, load, refusal, monkeypatch):
        assert "more than 100,000 rows" in refusal("sku,qty\n" + "A,1\n" * 100_001)
        monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 10**6)
        padded = repacked(workbook([HEADER]), lambda part: part + b" " * 200_000)
        assert "unpacks to more than 1 MB" in refusal(padded)
        monkeypatch.setattr(files, "MAX_BYTES", 10**6)
        assert "larger than 1 MB" in refusal(CLEAN + "\n" * 10**6)
        monkeypatch.setattr(lines, "MAX_ROWS", 2)
        assert "New items: 2." in load(CLEAN)

    def test_a_missing_library_is_named(self, refusal, monkeypatch):
        monkeypatch.setitem(sys.modules, "openpyxl", None)
        assert "needs openpyxl. Install django-distlock[sheets]" in refusal(b"PK\3\4")

    @pytest.mark.parametrize(
        ("options", "cause"),
        [
            (["--at=2020-01-01"], "takes a time"),
            (["--at=2999-01-01 10:00"], "in the future"),
            (["--at=2020-10-25 01:30"], "clocks change"),
            (["--at=2020-01-01 10:00", "--restock"], "cannot go with"),
            (["--since=2020-01-01"], "load does not take --since"),
        ],
    )
    def test_bad_options(self, refusal, options, cause):
        with timezone.override("Europe/London"):
            assert cause in refusal(CLEAN, *options)

    def test_only_a_terminal_sees_progress(self, load):
        terminal, pipe = io.StringIO(), io.StringIO()
        terminal.isatty = lambda: True
        load(CLEAN, stderr=terminal)
        load(CLEAN, stderr=pipe, reference="again")
        assert "Recorded 2 of 2 items" in terminal.getvalue()
        assert pipe.getvalue() == ""


@only_on("sqlite")
class TestNewItems:
    @pytest.mark.parametrize(
        ("text", "encoding"),
        [
            *(("Plzeň", "cp1250"), ("Győr", "cp1250"), ("Москва", "cp1251"), ("Цд", "cp1251")),
            *(("東京", "shift_jis"), ("店", "shift_jis"), ("Rīga", "cp1257"), ("Muğla", "cp1254")),
            *(("Café", "mac_roman"), ("Köln", "cp850"), ("Genève", "cp1252")),
        ],
    )
    def test_letters_that_depend_on_the_code_page(self, load, refusal, text, encoding):
        sheet = f"sku,store,qty\n{text},,1\nA,{text},2"
        assert refusal(sheet.encode(encoding)).count("which alphabet") == 2
        load(sheet)
        assert shelves() == {text: 1, f"A at {text}": 2}

    def test_known_names_settle_the_code_page(self, load):
        ledger.restock("Crème", 1, store="Genève")
        load("sku,store,qty\nCrème,Genève,2\nGröße,Genève,3".encode("cp1252"))
        assert shelves() == {"Crème at Genève": 2, "Größe at Genève": 3}

    @pytest.mark.parametrize(
        ("sheet", "cause"),
        [
            ("sku,qty,date\nMUG,1,2030-01-01", "'MUG' does not seem to be sold by the day"),
            ("sku,qty,date\nA,1,2029-06-01\nB,1,2029-05-31", "'B' does not seem to be sold by"),
            ("sku,qty,night\nBED,1,2030-01-01", "the row has no date"),
            ("sku,qty,warehouse\nPOT,1,York", "the row names none"),
            ("sku,qty,store\nA,1,Ely\nB,1,ELY", "Row 3: There is no 'ELY', but there is 'Ely'"),
            ("sku,qty,store\nPOT,1,'s-Hertogenbosch", "There is no 's-Hertogenbosch'"),
            ("sku,qty\nMUG\u200b,1", "but there is 'MUG'"),
            ("sku,qty,store\nA,1,?ód?", "may have lost letters"),
            ("sku,qty\nCaf\ufffd,1", "may have lost letters"),
            ("sku,qty\n01-Mar,1", "taken for a date"),
        ],
    )
    def test_a_likely_slip_is_refused(self, refusal, mug, sheet, cause):
        ledger.restock("BED", 1, date=datetime.date(2030, 1, 1))
        ledger.restock("POT", 1, store="'s-Hertogenbosch")
        assert cause in refusal(sheet)

    def test_past_days_load_for_what_is_sold_by_the_day(self, load):
        load("sku,qty,date\nBED,1,2020-01-01\nBED,1,2020-01-02")
        load("sku,qty,date\nBED,1,2020-01-03")
        assert len(shelves()) == 3
