"""One run: private servers, workers, faults in a seeded order, and the verdict."""

import random
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from django.db import connection
from django.test import override_settings

from tests.chaos import checker
from tests.chaos.crew import Crew
from tests.chaos.faults import WORKER_FAULTS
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


def run(topology, *, lock, seed, seconds=0, at_least=0, crews=3, only=None, stale=None):
    """Use the current, empty database. Each fault strikes at least once, however short the run.

    The first crew suffers the servers' faults, and each other crew its workers' meanwhile.
    With `stale`, a `StaleReads`, the workers read through a replica and a query cache.
    """
    lanes = [topology.faults(), *[WORKER_FAULTS] * (crews - 1)]
    if only or crews == 1:
        lanes = [only or [*topology.faults(), *WORKER_FAULTS]]
    struck, violations = [], []

    def is_over():
        return violations or (time.monotonic() >= started + seconds and len(struck) >= at_least)

    def torment(crew, faults):
        try:
            for fault in _schedule(faults, crew.choices, is_over):
                fault(crew)
                struck.append(fault.__name__.replace("_", " "))
                if fault not in WORKER_FAULTS:  # Every crew needs a moment between outages.
                    crew.await_progress()
                    time.sleep(crew.choices.uniform(0, 1))
        except Exception:
            violations.append(f"a worker crashed, or the run stalled:\n{traceback.format_exc()}")
        finally:
            connection.close()

    with ExitStack() as stack:
        stack.enter_context(override_settings(**topology.settings()))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="distlock-")))
        staff = [
            Crew(n, lock, random.Random(f"{seed}-{n}"), folder, stale) for n in range(len(lanes))
        ]
        Account.objects.bulk_create(Account(pk=pk) for crew in staff for pk in crew.accounts)
        for crew in staff:
            stack.enter_context(crew).await_progress()
        started = time.monotonic()
        with ThreadPoolExecutor(len(lanes)) as pool:
            list(pool.map(torment, staff, lanes))
        try:
            for crew in staff:
                crew.await_progress()
            for crew in staff:
                crew.dismiss()
        except Exception:
            violations.append(f"a worker did not recover:\n{traceback.format_exc()}")
        ended = time.monotonic()
        attempts = checker.read_journals(folder.iterdir())

    connection.close()  # A fault has cut it.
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
        faults=Counter(struck),
        longest_pause=max(length for _, length in pauses),
        violations=violations,
    )


def _schedule(faults, choices, is_over):
    yield from choices.sample(faults, len(faults))
    while True:
        for fault in choices.sample(faults, len(faults)):
            if is_over():
                return
            yield fault
