"""Tells a failed order in words that are the same on every run, and reads an ``order=``."""

import re
from itertools import groupby

from django.db import DEFAULT_DB_ALIAS

from django_distlock.exceptions import LockBusy, LockError
from django_distlock.testing._callers import Step
from django_distlock.testing._run import PAUSE, Run, Turn

_LONGEST_SQL = 150
_SHORTER_SQL = [
    (r"\s+", " "),
    (r"^(ROLLBACK TO SAVEPOINT) .*", r"\1"),  # Its name has the thread's id.
    (r"^(INSERT INTO|UPDATE|SELECT token FROM) (django_distlock_fence) .*", r"\1 \2 ..."),
    (r"""["`]\w+["`]\.|["`]""", ""),
    (r"^SELECT (?:\w+(?: AS \w+)?, ){3,}.*? FROM", "SELECT ... FROM"),
    (r"^(INSERT .*?INTO \w+) \((?:\w+, ){3,}\w+\) VALUES .*", r"\1 ..."),
    (r" (LIMIT 21\b|RETURNING .*)", ""),
    (r"'(?:[^']|'')*'|(?<!LIMIT )\b\d+\b", "%s"),  # Raw SQL may have ids and times in it.
]


def story_of(run: Run) -> str:
    names = _steady_names([step.name for step in run.steps if step.name])
    lines = [_failure(run, names), ""]
    for number, step in enumerate(run.steps, 1):
        action = f"{step.action} {names[step.name]}" if step.name else _shorten(step)
        where = "" if step.database == DEFAULT_DB_ALIAS else f" (on {step.database})"
        fate = " (has to wait)" * step.has_waited + " (fails)" * step.has_failed
        lines.append(f"{number:>3}. {step.caller}  {action}{where}{fate}  [{step.site}]")
    turns = groupby(turn.choice for turn in run.turns)
    order = " ".join(PAUSE if who == PAUSE else f"{who}{len(list(its))}" for who, its in turns)
    return "\n".join([*lines, "", f'To replay it, add order="{order}".']) if order else lines[0]


def parse_order(order: str, callers: int) -> list[Turn]:
    word = rf"[A-{chr(ord('A') + callers - 1)}][1-9]\d{{0,4}}|{PAUSE}"
    if not isinstance(order, str) or not all(re.fullmatch(word, w) for w in order.split() or [""]):
        raise ValueError(f'order= takes what a failure gave, such as "A1 B2 A1", not {order!r}.')
    words = [(PAUSE, "1") if each == PAUSE else (each[0], each[1:]) for each in order.split()]
    return [Turn(choice) for choice, times in words for _ in range(int(times))]


def _failure(run: Run, names: dict[str, str]) -> str:
    if not (error := run.error):
        return run.failure
    # A holder is described by its host and process.
    message = f"Lock {error.name!r} is busy." if isinstance(error, LockBusy) else str(error)
    if isinstance(error, LockError):
        for name in sorted(names, key=len, reverse=True):
            message = message.replace(name, names[name])
    return f"{run.failure} {type(error).__name__}{': ' if message else '.'}{message}"


def _steady_names(names: list[str]) -> dict[str, str]:
    """A part with a digit may be a generated id, so it is numbered by its first appearance."""
    numbers: dict[str, int] = {}

    def number(part: re.Match[str]) -> str:
        return f"<{numbers.setdefault(part[0], len(numbers) + 1)}>"

    return {name: re.sub(r"(?<![^:./\s])[^:./\s]*\d[^:./\s]*", number, name) for name in names}


def _shorten(step: Step) -> str:
    sql = step.action.strip()
    for pattern, replacement in _SHORTER_SQL:
        sql = re.sub(pattern, replacement, sql)
    return sql if len(sql) <= _LONGEST_SQL else f"{sql[:_LONGEST_SQL]}..."
