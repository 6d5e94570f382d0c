import pytest

from tests.chaos.tasks import checker
from tests.chaos.tasks.checker import Call, account_for
from tests.chaos.tasks.faults import FAULTS
from tests.chaos.tasks.run import run

PARKED = "received, came, parked, put aside"
RUN = "received, came back, leased, started"


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_no_waiting_call_is_lost_or_started_twice(database):
    report = run(seconds=0, seed=1)
    assert report.violations == [], str(report)
    assert report.faults.total() == len(FAULTS)
    assert report.waited >= 20
    assert report.outcomes[checker.CUT_SHORT] >= 1
    assert report.outcomes[checker.AGAIN] >= 1


def journal_of(*deliveries):
    """Each is a call, a message and its steps, in a worker of its own."""
    return [
        {"step": step, "call": call, "message": message, "worker": number, "pid": number, "time": 0}
        | ({"call": None} if step in ("killing", "wiping", "wiped") else {})
        for number, (call, message, steps) in enumerate(deliveries)
        for step in steps.split(", ")
    ]


@pytest.mark.parametrize(
    ("acks_late", "deliveries", "verdict"),
    [
        (False, [("first", PARKED), ("copy", f"{RUN}, ended")], checker.ONCE),
        (False, [("first", "received, came, killing")], checker.UNPARKED),
        (False, [("first", PARKED), ("copy", f"{RUN}, killing")], checker.CUT_SHORT),
        (False, [("first", "received, came, put aside")], "was lost"),
        (False, [("first", "received, came, parked, killing")], "was lost"),
        (False, [("first", PARKED), ("copy", "received, came back, killing")], "was lost"),
        (False, [("copy", f"{RUN}, killing"), ("copy", f"{RUN}, ended")], "was started twice"),
        (False, [("first", f"{RUN}, killing"), ("first", f"{RUN}, ended")], checker.UNACKNOWLEDGED),
        (False, [("first", f"{RUN}, killing"), ("copy", f"{RUN}, ended")], "was started twice"),
        (True, [("copy", f"{RUN}, killing"), ("copy", f"{RUN}, ended")], checker.AGAIN),
        (True, [("copy", f"{RUN}, killing")], "was lost"),
        (True, [("copy", f"{RUN}, ended"), ("first", f"{RUN}, ended")], "was started twice"),
        (True, [("copy", f"{RUN}, killing, given back")], checker.IN_TRANSIT),
        (True, [("first", "received, came, parked, killing, given back")], "was lost"),
        (False, [("first", "purged")], checker.PURGED),
        (False, [("first", PARKED), ("copy", "purged")], "was lost"),
        (True, [], "reached no worker"),
    ],
)
def test_what_may_become_of_a_call(acks_late, deliveries, verdict):
    journal = journal_of(*(("a", *delivery) for delivery in deliveries))
    outcomes, violations = account_for({"a": Call(acks_late, {})}, journal)
    (found,) = violations or outcomes
    assert verdict in found


@pytest.mark.parametrize(
    ("then", "is_crowded"),
    [("working", True), ("ended", False), ("killing", False), ("wiping, wiped", False)],
)
def test_a_run_over_the_limit_is_a_violation(then, is_crowded):
    calls = dict.fromkeys("ab", Call(False, {"team": 1}))
    journal = journal_of(("a", "first", f"{RUN}, {then}"), ("b", "first", RUN))
    _, violations = account_for(calls, journal)
    assert ("2 runs at once of team, with b" in violations) == is_crowded
