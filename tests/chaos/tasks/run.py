"""One run: a backlog, faults in a seeded order, and the verdict."""

import random
import re
import time
import traceback
from collections import Counter
from dataclasses import dataclass

from django.test import override_settings

from tests.chaos.tasks.checker import account_for
from tests.chaos.tasks.faults import FAULTS, purge_and_call_again, strand_a_quiet_line
from tests.chaos.tasks.site import Site
from tests.support.servers import RedisServer


@dataclass
class Report:
    seconds: float
    calls: int
    waited: int
    outcomes: Counter
    faults: Counter
    violations: list

    def __str__(self):
        def table(counts):
            return [f"  {count:7}  {name}" for name, count in sorted(counts.items())]

        return "\n".join(
            [
                f"calls: {self.calls} in {self.seconds:.0f} s, of which {self.waited} waited",
                *table(self.outcomes),
                f"faults: {self.faults.total()}",
                *table(self.faults),
                f"violations: {len(self.violations)}",
                *(f"  {violation}" for violation in self.violations),
            ]
        )


def run(*, seconds, seed):
    """Use the current, empty database. Each fault strikes at least once, however short the time."""
    choices, struck, violations = random.Random(seed), Counter(), []
    with (
        RedisServer() as broker,
        RedisServer() as locks,
        override_settings(CACHES=locks.caches()),
        Site(broker, locks, choices) as site,
    ):
        site.hire()
        started = time.monotonic()
        try:
            for name in _schedule(choices, until=started + seconds):
                site.feed()
                time.sleep(choices.uniform(0, 0.2))
                FAULTS[name](site)
                struck[name] += 1
                site.hire()
            site.redeliver_all()
            site.drain()
            strand_a_quiet_line(site)
            site.redeliver_all()
            site.drain()
            called_again = purge_and_call_again(site)
            site.drain()
            ended = {entry["call"] for entry in site.journal() if entry["step"] == "ended"}
            violations += [f"{call} was swallowed" for call in called_again - ended]
        except TimeoutError:
            violations.append(f"the run stalled:\n{traceback.format_exc()}")
        journal, log = site.journal(), site.log.read_text()

    outcomes, unaccounted = account_for(site.calls, journal)
    # A run that a wipe has overtaken fails with LockLost, and nothing else may fail.
    errors = re.findall(r"^.*(?:ERROR|CRITICAL)/(?!.*LockLost).*", log, re.MULTILINE)
    return Report(
        seconds=time.monotonic() - started,
        calls=len(site.calls),
        waited=len({entry["call"] for entry in journal if entry["step"] == "parked"}),
        outcomes=outcomes,
        faults=struck,
        violations=violations + unaccounted + errors,
    )


def _schedule(choices, until):
    yield from choices.sample(list(FAULTS), len(FAULTS))
    while time.monotonic() < until:
        yield choices.choice(list(FAULTS))
