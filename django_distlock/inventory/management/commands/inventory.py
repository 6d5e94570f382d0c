from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import connections

from django_distlock.inventory import ledger


class Command(BaseCommand):
    help = "Free overdue holds (expire), or check the stock counters against the log (audit)."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("action", choices=["expire", "audit"])
        parser.add_argument(
            "--database", choices=tuple(connections), help="By default, the routers choose."
        )

    def handle(self, *, action: str, database: str | None, verbosity: int, **options: Any) -> None:
        summary = self._expire(database) if action == "expire" else self._audit(database)
        if verbosity:
            self.stdout.write(summary)

    def _expire(self, database: str | None) -> str:
        return f"Overdue holds freed: {ledger.expire(using=database)}."

    def _audit(self, database: str | None) -> str:
        drifts = ledger.audit(using=database)
        for drift in drifts:
            self.stdout.write(_printable(str(drift)))
        if drifts:
            raise CommandError(f"Counters that disagree with the log: {len(drifts)}.")
        return "The counters agree with the log."


def _printable(text: str) -> str:
    """A SKU may hold line breaks or terminal codes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
