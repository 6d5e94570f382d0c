"""Accounts for every call, from the journal alone."""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.chaos.tasks.app import LEASE

ONCE = "ran once"
AGAIN = "ran again, as its worker died before acknowledging the run (acks_late)"
UNACKNOWLEDGED = "ran again, as its worker died just as it started, unacknowledged (no acks_late)"
CUT_SHORT = "died with its worker, once started (no acks_late)"
UNPARKED = "died with its worker, before it could wait (no acks_late)"
IN_TRANSIT = "taken from the broker by a dying worker, which never saw it"
PURGED = "purged from the broker, which had its only copy"


class Call(NamedTuple):
    acks_late: bool
    limits: dict  # How many runs may share each of these with it, itself included.


class Violation(Exception):
    pass


def account_for(calls, journal):
    """The count of each outcome, and the violations."""
    histories = defaultdict(list)
    for entry in journal:
        histories[entry.get("call")].append(entry)
    dead = {entry["worker"] for entry in journal if entry["step"] == "killing"}
    outcomes, violations = Counter(), list(_crowding(calls, journal))
    for id, call in calls.items():
        try:
            outcomes[_outcome(call, histories[id], dead)] += 1
        except Violation as violation:
            steps = ", ".join(f"{each['step']} ({each.get('worker')})" for each in histories[id])
            violations.append(f"{id} {violation}: {steps}")
    # Celery's Redis transport pops one message at a time, and only then notes that it has it.
    if outcomes[IN_TRANSIT] > len(dead):
        violations.append(f"{outcomes[IN_TRANSIT]} calls reached no worker")
    return outcomes, violations


def _outcome(call, history, dead):
    if not history:
        return IN_TRANSIT
    steps = Counter(entry["step"] for entry in history)
    if steps["started"] > 1 + _runs_delivered_again(history, call.acks_late):
        raise Violation("was started twice")
    if steps["ended"] and steps["started"] > 1:
        return AGAIN if call.acks_late else UNACKNOWLEDGED
    if steps["ended"]:
        return ONCE
    has_waited = steps["parked"] or steps["put aside"]
    for message in {each["message"] for each in history if each["step"] == "purged"}:
        own = [each["step"] for each in history if each["message"] == message]
        if "leased" in own or not has_waited:
            return PURGED
    if call.acks_late:
        # The broker had the only copy again, and no worker ever saw it.
        for message in {each["message"] for each in history}:
            own = [each["step"] for each in history if each["message"] == message]
            if own[-1] == "given back" and ("leased" in own or not has_waited):
                return IN_TRANSIT
    else:
        in_workers = [each for each in history if each.get("worker") in dead]
        own = [each for each in in_workers if each["step"] not in ("waking", "woken")]
        last_steps = {each["pid"]: each["step"] for each in own}
        if {"leased", "started"} & set(last_steps.values()):
            return CUT_SHORT
        if last_steps and not has_waited:
            return UNPARKED
    raise Violation("was lost")


def _runs_delivered_again(history, acks_late):
    """The broker giving back a message that only waited is no reason for a second run.

    Without acks_late, Celery's pool starts a task while its parent acknowledges it. That excuses
    only a call that has not waited, of which the table knows nothing.
    """
    started, count = set(), 0
    for entry in history:
        if entry["step"] == "started" and (acks_late or entry["message"] == "first"):
            started.add(entry["message"])
        count += entry["step"] == "received" and entry["message"] in started
    return count


def _crowding(calls, journal):
    """Of the runs whose leases surely stand: no wipe, kill or lease's end since they arrived."""
    arrivals, running, dead = {}, {}, set()
    is_wiping = False
    for entry in journal:
        step, pid = entry["step"], entry.get("pid")
        if step in ("wiping", "wiped"):
            arrivals, running, is_wiping = {}, {}, step == "wiping"
        elif step == "killing":
            dead.add(entry["worker"])
        elif step in ("came", "came back") and not is_wiping:
            arrivals[pid] = entry
        elif step == "ended":
            running.pop(pid, None)
        elif step == "started" and pid in arrivals:
            running[pid] = arrivals[pid]
            leased = [
                calls[run["call"]]
                for run in running.values()
                if run["worker"] not in dead and entry["time"] < run["time"] + LEASE
            ]
            for name, limit in calls[entry["call"]].limits.items():
                if (count := sum(name in call.limits for call in leased)) > limit:
                    yield f"{count} runs at once of {name}, with {entry['call']}"
