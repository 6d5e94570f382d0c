import json
from argparse import SUPPRESS
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections

from django_distlock import LockBusy, LockLost, LockUnavailable, distlock, held_locks
from django_distlock._lock import evict, holders_of
from django_distlock._lock.names import name_of
from django_distlock._lock.scopes import LONGEST_FINAL_NAME
from django_distlock._steering.calls import cancel, described, matching, storable, wake_behind
from django_distlock._steering.runs import Runs
from django_distlock._support.display import call_text, from_printable, printable
from django_distlock._support.durations import seconds
from django_distlock.management._first_migration import create_lock_table
from django_distlock.management._pruning import (
    prune_fences,
    prune_once_records,
    prune_started_calls,
)
from django_distlock.management._refusals import ALREADY_CANCELLED, refusals
from django_distlock.management._supervisor import supervise
from django_distlock.management._tables import (
    call_record,
    call_table,
    holder_record,
    holder_table,
    holder_text,
)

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
    help = "List or free locks, list or cancel waiting calls, run under a lock, or prune old rows."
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

        add = action("waiting", "Show the task calls that wait for their turn.").add_argument
        add("search", nargs="?", default="", help="part of a call, or a task id")
        add("--json", action="store_true", dest="as_json", help="print a JSON array")

        add = action("cancel", "Cancel waiting calls for good.").add_argument
        add("task_ids", nargs="+", metavar="TASK_ID")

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
        holders = sorted(
            held_locks(search), key=lambda held: (held.cooldown or bool(held.rate), held.since)
        )
        if as_json:
            records = [holder_record(held) for held in holders]
            self.stdout.write(json.dumps(records, indent=2))
        else:
            self.stdout.write(holder_table(holders) if holders else "No locks found.")

    def _release(self, name: str, token: int | None, escaped: bool, **options: Any) -> None:
        name = name_of(from_printable(name) if escaped else name, LONGEST_FINAL_NAME)
        chosen = [held for held in holders_of([name]) if token in (None, held.token)]
        runs = Runs.around(chosen)
        partners = [lease for held in chosen for lease in runs.leases(held) if lease.name != name]
        try:
            evicted = evict(name, token)
            evicted += [gone for held in partners for gone in evict(held.name, held.token)]
        except LockUnavailable as error:
            raise LockUnavailable(f"{name!r} may have been released. {error}") from error
        if not evicted:
            with_token = "" if token is None else f" with token {token}"
            raise CommandError(f"Nobody holds {name!r}{with_token}.")
        for held in evicted:
            self.stdout.write(
                f"Force-released {held.name!r} from {holder_text(held)}, with token {held.token}."
            )
        wake_behind(evicted)

    def _waiting(self, search: str, as_json: bool, **options: Any) -> None:
        with _using_the_table():
            calls = described(matching(search))
        if as_json:
            self.stdout.write(json.dumps(list(map(call_record, calls)), indent=2))
        else:
            self.stdout.write(call_table(calls) if calls else "No waiting calls found.")

    def _cancel(self, task_ids: list[str], **options: Any) -> None:
        left = dict.fromkeys(task_ids)
        with _using_the_table():
            found = matching().filter(task_id__in=storable(left)).values_list("id", "task_id")
            # Compared again, as MySQL disregards case.
            for call in cancel([pk for pk, task_id in found if task_id in left]):
                left.pop(call.task_id, None)
                text = f"{call.task_id}: {call_text(call.task_name, call.call)}"
                self.stdout.write(f"Cancelled {printable(text)}")
            reasons = refusals(left)
        failures: list[str] = []
        for task_id, reason in reasons.items():
            tell = self.stdout.write if reason == ALREADY_CANCELLED else failures.append
            tell(f"{task_id!r} {reason}")
        if failures:
            raise CommandError("\n".join(failures))

    def _run(
        self, name: str, command: list[str], wait: float, grace: float, **options: Any
    ) -> None:
        if not command:
            raise CommandError("Give the command after two dashes: distlock run NAME -- COMMAND.")
        grace = seconds("--grace", grace, minimum=0)
        passed_on = ("ttl", "max_hold", "cooldown", "note", "shared", "limit")
        terms = {option: options[option] for option in passed_on}
        create_lock_table()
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


@contextmanager
def _using_the_table() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        raise CommandError(f"The table of waiting calls cannot be used: {error}") from error
