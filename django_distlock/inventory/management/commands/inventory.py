import datetime
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import connections, router
from django.db.models import QuerySet
from django.forms.utils import from_current_timezone
from django.utils import timezone

from django_distlock.inventory import InventoryError, _input, ledger
from django_distlock.inventory._sheets import exports, files
from django_distlock.inventory._sheets.loading import BadRows, Load
from django_distlock.inventory.models import Inventory, InventoryOperation

# Not subparsers, which would refuse Django's own options after the action.
_OPTIONS = {
    "expire": [],
    "audit": [],
    "load": ["subject", "reference", "restock", "store", "at", "reason", "dry_run"],
    "export": ["subject", "since", "until"],
}


class Command(BaseCommand):
    help = (
        "Free overdue holds (expire), check the counters against the log (audit), count or "
        "restock from a CSV or xlsx file (load FILE), or write CSV (export stock, export log)."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("action", choices=list(_OPTIONS))
        parser.add_argument("subject", nargs="?", metavar="FILE|stock|log")
        parser.add_argument(
            "--database", choices=tuple(connections), help="By default, the routers choose."
        )
        add = parser.add_argument_group("load").add_argument
        add("--reference", help="Names the count or the delivery, which counts only once.")
        add("--restock", action="store_true", help="Add the units, rather than count them.")
        add("--store", help="For the rows that name none.")
        add("--at", metavar="TIME", help='When it was counted, such as "2030-05-17 18:00".')
        add("--reason", help="Kept in the log.")
        add("--dry-run", action="store_true", help="List the changes, and make none.")
        add = parser.add_argument_group("export log").add_argument
        add("--since", metavar="DATE", help="The first day, such as 2030-05-01.")
        add("--until", metavar="DATE", help="The last day.")

    def handle(self, *, action: str, database: str | None, verbosity: int, **options: Any) -> None:
        for name in set().union(*_OPTIONS.values()) - set(_OPTIONS[action]):
            if options[name]:
                given = options[name] if name == "subject" else f"--{name.replace('_', '-')}"
                raise CommandError(f"{action} does not take {given}.")
        self._shows_progress = bool(verbosity) and self.stderr.isatty()
        using = database or router.db_for_write(Inventory)
        try:
            summary = getattr(self, f"_{action}")(using, *map(options.get, _OPTIONS[action]))
        except InventoryError as refusal:
            for problem in refusal.problems if isinstance(refusal, BadRows) else ():
                self.stderr.write(_printable(str(problem)))
            raise CommandError(_printable(str(refusal))) from refusal
        if summary and verbosity:
            self.stdout.write(summary)

    def _expire(self, using: str) -> str:
        return f"Overdue holds freed: {ledger.expire(using=using)}."

    def _audit(self, using: str) -> str:
        drifts = ledger.audit(using=using)
        for drift in drifts:
            self._say(str(drift))
        if drifts:
            raise CommandError(f"Counters that disagree with the log: {len(drifts)}.")
        return "The counters agree with the log."

    def _load(
        self,
        using: str,
        path: str | None,
        reference: str | None,
        restock: bool,
        store: str | None,
        at: object,
        reason: str | None,
        dry_run: bool,
    ) -> str:
        if not path or reference is None:
            raise CommandError("load needs a file and a --reference, to tell a repeat by.")
        if restock and at:
            raise CommandError("--at is when a shelf was counted, so it cannot go with --restock.")
        try:
            with open(path, "rb") as file:
                data = file.read(files.MAX_BYTES + 1)
        except OSError as error:
            raise CommandError(f"Cannot read {path}: {error.strerror}.") from error
        load = Load(using, _input.note(reference, reason), restock, _time(at), self._show_progress)
        try:
            with _collector_paused():
                plan = load.plan(data, store or "")
                is_loaded = not dry_run and load.record(plan)
        finally:
            self._show_progress("")
        for name, before, after in plan.changes if dry_run else ():
            self._say(f"{name}: {'new' if before is None else before} -> {after}")
        return f"{'Loaded' if is_loaded else 'Nothing was loaded'}. {plan}"

    def _say(self, text: str) -> None:
        encoding = getattr(self.stdout, "encoding", None) or "utf-8"
        self.stdout.write(_printable(text).encode(encoding, "backslashreplace").decode(encoding))

    def _show_progress(self, text: str) -> None:
        if self._shows_progress:
            self.stderr.write(f"\r\x1b[K{text}", style_func=str, ending="")
            self.stderr.flush()

    def _export(self, using: str, what: str | None, since: object, until: object) -> None:
        rows: QuerySet[Any]
        if what == "log":
            rows = InventoryOperation.objects.filter(**_period(since, until))
        elif what == "stock" and not (since or until):
            rows = Inventory.objects.all()
        else:
            raise CommandError("Use export stock, or export log with any of --since and --until.")
        for text in exports.as_csv(rows.using(using), timezone.get_current_timezone()):
            if hasattr(self.stdout, "buffer"):  # Whatever the locale's encoding and line ends.
                self.stdout.buffer.write(text.encode())
            else:
                self.stdout.write(text, ending="")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """It would search a large sheet's rows again and again, for a fifth of the time."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


def _time(given: object) -> datetime.datetime | None:
    if given is None:
        return None
    try:
        at = datetime.datetime.fromisoformat(str(given))
    except ValueError:
        at = None
    if at is None or ":" not in str(given):  # A day alone would be the midnight before the count.
        raise CommandError(f'--at takes a time such as "2030-05-17 18:00", not {given!r}.')
    try:
        return _input.past(at if at.tzinfo else from_current_timezone(at))
    except ValidationError:
        raise CommandError(f"The clocks change at {given}. Add its offset from UTC.") from None


def _period(since: object, until: object) -> dict[str, datetime.datetime]:
    """The lookups for whole days in the current time zone."""
    zone = timezone.get_current_timezone() if settings.USE_TZ else None
    ends = {"gte": (since, datetime.time.min), "lte": (until, datetime.time.max.replace(fold=1))}
    try:
        period = {
            f"created_at__{lookup}": datetime.datetime.combine(
                datetime.date.fromisoformat(str(day)), time, zone
            )
            for lookup, (day, time) in ends.items()
            if day is not None
        }
    except ValueError as error:
        raise CommandError(f"--since and --until take a day such as 2030-05-01: {error}.") from None
    if len(period) == 2 and period["created_at__gte"] > period["created_at__lte"]:
        raise CommandError(f"--until {until} is before --since {since}.")
    return period


def _printable(text: str) -> str:
    """A SKU may hold line breaks or terminal codes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
