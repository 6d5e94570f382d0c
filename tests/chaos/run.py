"""One run: private servers, workers, faults in a seeded order, and the verdict."""

import random
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from django.test import override_settings

from tests.chaos import checker
from tests.chaos.crew import Crew
from tests.chaos.faults import FAULTS
from tests.chaos.worker import ACCOUNTS
from tests.project.models import Account, Transfer


@dataclass
class Report:
    seconds: float
    outcomes: Counter
    unknown_but_stored: int
    faults: Counter
    longest_pause: float
    violations: list

    def __str__(self):
        def table(counts):
            return [f"  {count:7}  {name}" for name, count in sorted(counts.items())]

        return "\n".join(
            [
                f"operations: {self.outcomes.total()} in {self.seconds:.0f} s",
                *table(self.outcomes),
                f"  of unknown outcome, {self.unknown_but_stored} were stored",
                f"faults: {self.faults.total()}",
                *table(self.faults),
                f"longest time without a commit: {self.longest_pause:.1f} s",
                f"violations: {len(self.violations)}",
                *(f"  {violation}" for violation in self.violations),
            ]
        )


def run(redis, *, lock, seconds, seed, faults=FAULTS):
    """Use the current, empty database. Each fault strikes at least once, however short the time."""
    Account.objects.bulk_create(Account(pk=pk) for pk in ACCOUNTS)
    choices, struck, violations = random.Random(seed), Counter(), []
    with (
        override_settings(CACHES=redis.caches(SOCKET_TIMEOUT=1)),
        tempfile.TemporaryDirectory(prefix="distlock-") as folder,
    ):
        with Crew(lock, choices, Path(folder)) as crew:
            crew.await_progress()
            started = time.monotonic()
            try:
                for fault in _schedule(faults, choices, until=started + seconds):
                    fault(crew, redis)
                    struck[fault.__name__.replace("_", " ")] += 1
                    time.sleep(choices.uniform(0, 0.5))
                crew.await_progress()
                crew.dismiss()
            except Exception:
                violations.append(
                    f"a worker crashed, or the run stalled:\n{traceback.format_exc()}"
                )
            ended = time.monotonic()
        attempts = checker.read_journals(Path(folder).iterdir())

    rows = Transfer.objects.values_list("id", "source", "target", "amount")
    transfers = [(str(id), *details) for id, *details in rows]
    pauses = checker.pauses(attempts, started, ended)
    violations += checker.check_transfers(attempts, transfers)
    violations += checker.check_balances(
        dict(Account.objects.values_list("pk", "balance")), transfers
    )
    violations += checker.check_progress(pauses)
    unknown = {id for id, attempt in attempts.items() if attempt["outcome"] == "unknown"}
    return Report(
        seconds=ended - started,
        outcomes=Counter(attempt["outcome"] for attempt in attempts.values()),
        unknown_but_stored=sum(id in unknown for id, *_ in transfers),
        faults=struck,
        longest_pause=max(length for _, length in pauses),
        violations=violations,
    )


def _schedule(faults, choices, until):
    yield from choices.sample(faults, len(faults))
    while True:
        for fault in choices.sample(faults, len(faults)):
            if time.monotonic() >= until:
                return
            yield fault
