"""Compares what the workers reported with what the database stored."""

import json
from collections import Counter, defaultdict
from itertools import pairwise

STALL = 15.0
"""Seconds without any commit that count as a violation. A failover takes about five."""

_NOT_STORED = {"busy", "unavailable", "lost"}


def read_journals(paths):
    """Attempts by id. One whose worker was killed before it reported has an unknown outcome."""
    attempts = defaultdict(lambda: {"outcome": "unknown"})
    for path in paths:
        # What follows the last newline is empty, or a line that a kill cut short.
        for line in path.read_text().split("\n")[:-1]:
            facts = json.loads(line)
            attempts[facts.pop("id")].update(facts)
    return dict(attempts)


def check_transfers(attempts, transfers):
    """`transfers` has a row of (id, source, target, amount) for each stored transfer."""
    stored = Counter(id for id, *_ in transfers)
    for id, *details in transfers:
        attempt = attempts.get(id, {})
        if [attempt.get(key) for key in ("source", "target", "amount")] != details:
            yield f"transfer {id} is stored, but nobody attempted it in that form"
    for id, attempt in attempts.items():
        outcome = attempt["outcome"]
        allowed = {"committed": {1}, "unknown": {0, 1}} | dict.fromkeys(_NOT_STORED, frozenset({0}))
        if stored[id] not in allowed.get(outcome, ()):
            yield f"transfer {id} was reported as {outcome!r}, and is stored {stored[id]} times"


def check_balances(balances, transfers):
    """Every account began at 0."""
    expected = Counter()
    for _, source, target, amount in transfers:
        expected[source] -= amount
        expected[target] += amount
    for account, balance in sorted(balances.items()):
        if balance != expected[account]:
            yield f"account {account} has {balance}, but its transfers make {expected[account]}"


def pauses(attempts, started, ended):
    """Each stretch without a commit, as (seconds into the run, length)."""
    commits = [each["ended"] for each in attempts.values() if each["outcome"] == "committed"]
    times = [started, *sorted(time for time in commits if started < time < ended), ended]
    return [(earlier - started, later - earlier) for earlier, later in pairwise(times)]


def check_progress(pauses):
    for start, length in pauses:
        if length > STALL:
            yield f"stall: nothing was committed for {length:.1f} s, from second {start:.0f}"
