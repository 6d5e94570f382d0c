"""Check a sheet against the stock, and record it as one count or one delivery."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from django.db import connections
from django.utils.translation import gettext as _

from django_distlock.inventory import _counts, _holds, _input, _items, _room, _stock
from django_distlock.inventory._items import Name, on_hand
from django_distlock.inventory._sheets import lines, slips
from django_distlock.inventory._sheets.lines import Line, Problem, Report
from django_distlock.inventory._transactions import run
from django_distlock.inventory.exceptions import InvalidInput
from django_distlock.inventory.models import Inventory


class BadRows(InvalidInput):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(problems)
        rows = len({problem.row for problem in self.problems})
        super().__init__(_("Nothing has changed. Rows to correct: %s.") % rows)


class Change(NamedTuple):
    """An item's units on the shelf. A new item has None before."""

    name: Name
    before: int | None
    after: int


class Plan(NamedTuple):
    """What a sheet would do, as the stock stands."""

    units: dict[Name, int]
    changes: list[Change]
    repeats: int
    moved: int
    """How many items end up with other units than were counted, as they have moved since."""

    def __str__(self) -> str:
        new = sum(change.before is None for change in self.changes)
        text = _(
            "New items: %(new)s. Changed: %(changed)s. Unchanged: %(same)s. "
            "Already in the log: %(repeats)s."
        )
        same = len(self.units) - len(self.changes) - self.repeats
        changed = len(self.changes) - new
        return text % {"new": new, "changed": changed, "same": same, "repeats": self.repeats}


@dataclass(frozen=True)
class Load:
    using: str
    note: _input.Note
    is_delivery: bool
    at: _counts.Moment = None
    report: Report = lambda text: None

    def plan(self, data: bytes, store: str) -> Plan:
        """It locks and writes nothing. `store` is for the rows that name none."""
        good, problems, table = lines.read(data, _input.store(store), self.report)
        self.report(_("Checking the rows"))
        rows, units = self._totals(good, problems)
        items = _items.find(connections[self.using], units)
        after, refusals = self._review(items, units)
        new = [name for name in units if name not in items]
        refusals |= slips.among(new, table, self.using)
        problems += (Problem(rows[name], cause) for name, cause in refusals.items())
        if problems:
            raise BadRows(problems)
        changes = [Change(name, None, units[name]) for name in new]
        changes += (Change(name, on_hand(items[name]), each) for name, each in after.items())
        changes = [change for change in changes if change.before != change.after]
        changes.sort(key=lambda change: rows[change.name])
        moved = 0 if self.is_delivery else sum(after[name] != units[name] for name in after)
        return Plan(units, changes, len(items) - len(after), moved)

    def record(self, plan: Plan) -> bool:
        """All or nothing, and checked again under the locks. False if it was all a repeat."""

        def progress(done: int) -> None:
            numbers = {"done": f"{done:,}", "all": f"{len(plan.units) - plan.repeats:,}"}
            self.report(_("Recorded %(done)s of %(all)s items") % numbers)

        self.report(_("Locking the stock"))
        request = plan.units, self.note
        if self.is_delivery:
            items = run(self.using, _stock.deliver, *request, progress)
        else:
            items = _room.run_with_room(self.using, _counts.count, *request, self.at, progress)
        return any(item.changed for item in items.values())

    def _totals(
        self, good: list[Line], problems: list[Problem]
    ) -> tuple[dict[Name, int], dict[Name, int]]:
        """Each item's first row, and its units. It adds to the problems."""
        rows: dict[Name, int] = {}
        units: Counter[Name] = Counter()
        for row, name, amount in good:
            try:
                if rows.setdefault(name, row) != row and not self.is_delivery:
                    cause = _("%(item)s is also counted in row %(row)s. Keep one of them.")
                    raise InvalidInput(cause % {"item": name, "row": rows[name]})
                units[name] = _input.quantity(units[name] + amount, name, may_be_zero=True)
            except InvalidInput as error:
                problems.append(Problem(row, str(error)))
        return rows, dict(+units if self.is_delivery else units)

    def _review(
        self, items: Mapping[Name, Inventory], units: Mapping[Name, int]
    ) -> tuple[dict[Name, int], dict[Name, str]]:
        """What each item that is no repeat would have on hand, and why any would be refused."""
        db = connections[self.using]
        stock = {item.pk: item for item in items.values()}
        by_key = {item.pk: units[name] for name, item in items.items()}
        if self.is_delivery:
            changes, refusals = _stock.review(db, stock, by_key, self.note)
        else:
            changes, refusals = _counts.review(db, stock, by_key, self.note, self.at)
        after = {key: on_hand(stock[key]) + change for key, change in changes.items()}
        doubtful = [key for key in after if after[key] < stock[key].frozen]
        if short := _room.forecast(db, doubtful, lambda item: on_hand(item) - after[item.pk]):
            orders = _holds.live(db, [line.inventory.pk for line in short])
            refusals |= {line.inventory.pk: _counts.below_holds([line], orders) for line in short}
        return (
            {Name.of(stock[key]): each for key, each in after.items()},
            {Name.of(stock[key]): str(refusal) for key, refusal in refusals.items()},
        )
