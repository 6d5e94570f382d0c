import json
from argparse import SUPPRESS
from dataclasses import asdict
from math import inf
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections

from django_distlock import LockBusy, LockLost, LockUnavailable, distlock, held_locks
from django_distlock._lock import Holder, evict
from django_distlock._lock.names import name_of
from django_distlock._lock.scopes import LONGEST_FINAL_NAME
from django_distlock._support.display import duration, from_printable, printable
from django_distlock._support.durations import seconds
from django_distlock.management._pruning import (
    prune_fences,
    prune_once_records,
    prune_started_calls,
)
from django_distlock.management._supervisor import supervise

# The first three follow sysexits.h, and the others the shell.
_STATUSES = {LockUnavailable: 69, LockBusy: 75, LockLost: 76}
_NOT_EXECUTABLE, _NOT_FOUND, _INTERRUPTED = 126, 127, 130

_DAY = 24 * 60 * 60


class _ActionParser(CommandParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Take all that follows "--" as it is: argparse would drop the command's own "--"."""
        if self.get_default("command") is None or "--" not in args:
            return super().parse_known_args(args, namespace)
        split = args.index("--")
        namespace, unknown = super().parse_known_args(args[:split], namespace)
        namespace.command = args[split + 1 :]
        return namespace, unknown


class Command(BaseCommand):
    help = "List or force-release locks, run a command under one, or prune old rows."
    requires_system_checks = []  # A fault elsewhere must not keep an operator from a stuck lock.

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True, parser_class=_ActionParser)

        def action(name: str, summary: str, **more: Any) -> CommandParser:
            subparser = actions.add_parser(name, help=summary, description=summary, **more)
            for option in ("--settings", "--pythonpath"):  # Django has applied these already.
                subparser.add_argument(option, default=SUPPRESS, help=SUPPRESS)
            return subparser

        add = action("list", "Show every holder, longest held first.").add_argument
        add("search", nargs="?", default="", help="part of a name, in any case")
        add("--json", action="store_true", dest="as_json", help="print a JSON array")

        add = action("release", "Evict a lock's holders, and serve its queue.").add_argument
        add("name")
        add("--token", type=int, help="evict only the holder with this token")
        add("--escaped", action="store_true", help="read escapes in the name, as list prints it")

        usage = "%(prog)s [options] name -- command [argument ...]"
        run = action("run", "Hold a lock while a command runs.", usage=usage)
        run.set_defaults(command=[])
        add = run.add_argument
        add("name")
        add("--wait", type=float, default=0, help="seconds to queue, or inf (default: try once)")
        add("--ttl", type=float, help="the lease in seconds (default: the TTL setting)")
        add("--max-hold", type=float, help="stop the command after this many seconds")
        add("--cooldown", type=float, help="after success, stay taken for this many seconds")
        add("--note", help="text to show with the holder")
        add("--shared", action="store_true", help="take a read lock")
        add("--limit", type=int, help="let this many run at once")
        add("--grace", type=float, default=5, help="seconds from SIGTERM to SIGKILL (default: 5)")

        add = action("prune", "Delete unused fence rows and expired records.").add_argument
        add("--older-than", type=float, default=7, metavar="DAYS", help="for fences (default: 7)")
        add("--database", choices=tuple(connections), default=DEFAULT_DB_ALIAS)

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        try:
            getattr(self, f"_{action}")(**options)
        except (LockBusy, LockLost, LockUnavailable) as error:
            status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
            raise CommandError(error, returncode=status) from error
        except (ImproperlyConfigured, ValueError) as error:
            raise CommandError(error) from error
        except KeyboardInterrupt:
            raise CommandError("Interrupted.", returncode=_INTERRUPTED) from None

    def _list(self, search: str, as_json: bool, **options: Any) -> None:
        holders = sorted(held_locks(search), key=lambda held: (held.cooldown, held.since))
        if as_json:
            records = [_record(held) for held in holders]
            self.stdout.write(json.dumps(records, indent=2))
        else:
            self.stdout.write(_table(holders) if holders else "No locks found.")

    def _release(self, name: str, token: int | None, escaped: bool, **options: Any) -> None:
        name = name_of(from_printable(name) if escaped else name, LONGEST_FINAL_NAME)
        evicted = evict(name, token)
        if not evicted:
            with_token = "" if token is None else f" with token {token}"
            raise CommandError(f"Nobody holds {name!r}{with_token}.")
        for held in evicted:
            self.stdout.write(
                f"Force-released {name!r} from {_holder(held)}, with token {held.token}."
            )

    def _run(
        self, name: str, command: list[str], wait: float, grace: float, **options: Any
    ) -> None:
        if not command:
            raise CommandError("Give the command after two dashes: distlock run NAME -- COMMAND.")
        grace = seconds("--grace", grace, minimum=0)
        passed_on = ("ttl", "max_hold", "cooldown", "note", "shared", "limit")
        terms = {option: options[option] for option in passed_on}
        with distlock(name, wait=None if wait == inf else wait, **terms) as lease:
            try:
                status = supervise(command, lease, grace)
            except OSError as error:
                status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
                message = f"Cannot run {command[0]!r}: {error.strerror}."
                raise CommandError(message, returncode=status) from error
            if status and not lease.lost:  # Inside the block, so that no cool-down follows.
                raise SystemExit(status)

    def _prune(self, older_than: float, database: str, **options: Any) -> None:
        if not 0 <= older_than <= 3650:
            raise CommandError(f"--older-than must be from 0 to 3650 days, not {older_than:g}.")
        try:
            count = prune_fences(database, older_than * _DAY)
            records, calls = prune_once_records(database), prune_started_calls(database)
        except DatabaseError as error:
            raise CommandError(f"Cannot prune the database {database!r}: {error}") from error
        if options["verbosity"]:
            self.stdout.write(f"Deleted {count} fence {'row' if count == 1 else 'rows'}.")
            if records:
                self.stdout.write(f"Deleted {records} once record{'' if records == 1 else 's'}.")
            if calls:
                what = "record of a started call" if calls == 1 else "records of started calls"
                self.stdout.write(f"Deleted {calls} {what}.")


def _record(held: Holder) -> dict[str, Any]:
    public = {key: value for key, value in asdict(held).items() if not key.startswith("_")}
    stack = [frame._asdict() for frame in held.stack]
    return public | {"since": held.since.isoformat(), "stack": stack}


def _table(holders: list[Holder]) -> str:
    rows = [("KIND", "HELD", "LEASE", "WAITERS", "TOKEN", "HOLDER", "NAME")]
    rows += [
        (
            "cool-down" if held.cooldown else held.kind,
            "-" if held.cooldown else duration(held.held_for),
            duration(held.expires_in),
            str(held.waiters),
            str(held.token),
            _holder(held),
            printable(held.name),
        )
        for held in holders
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[-1] = 0  # A name can have any width, so it comes last and is not padded.
    return "\n".join("  ".join(map(str.ljust, row, widths)) for row in rows)


def _holder(held: Holder) -> str:
    note = f" ({held.note})" if held.note else ""
    return printable(f"{held.host} pid {held.pid}{note}")
