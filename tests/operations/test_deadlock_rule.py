"""The search for cycles, against a model that lets each caller that can finish do so."""

from hypothesis import given, settings
from hypothesis import strategies as st

from django_distlock._leases.diagnostics.deadlocks import Contest, confirmed_deadlocks
from django_distlock._stores.records import StoredLease, StoredWaiter, describe

LIMITS = {"exclusive": 1, "shared": 0, "counted": 2}
NAMES = "abc"

claims = st.tuples(st.sampled_from(NAMES), st.sampled_from(list(LIMITS)))
# Oldest first: what each would like to hold, and what it then waits for, if anything.
callers = st.lists(st.tuples(st.lists(claims, max_size=2), st.none() | claims), max_size=7)


def fits(kind, holders):
    return all(k == kind for _, k in holders) and len(holders) < (LIMITS[kind] or 99)


def arrange(wishes):
    holders, queues = {name: [] for name in NAMES}, {name: [] for name in NAMES}
    for caller, (holds, _) in enumerate(wishes):
        for name, kind in dict(holds).items():
            if fits(kind, holders[name]):
                holders[name].append((caller, kind))
    for caller, (_, wanted) in enumerate(wishes):
        if wanted:
            queues[wanted[0]].append((caller, wanted[1]))
    return holders, queues


def left_waiting(holders, queues, giving_up=()):
    queues = {name: [w for w in queue if w[0] not in giving_up] for name, queue in queues.items()}
    while True:
        waiting = {caller for queue in queues.values() for caller, _ in queue}
        for name, queue in queues.items():
            if queue and fits(queue[0][1], [h for h in holders[name] if h[0] in waiting]):
                queue.pop(0)
                break
        else:
            return waiting


def view_of(holders, queues, now):
    wants = {caller: name for name, queue in queues.items() for caller, _ in queue}

    def holder(name, caller, kind):
        wait = f'["{wants[caller]}","{caller}"]'
        details = describe(caller, kind, "", "", "").reporting(wait, "[]", now_ms=0, holders=1)
        return StoredLease(9, 9, caller, 0, *details).as_holder(name, now)

    def waiter(name, caller, kind):
        details = describe(caller, kind, "", "", "")
        return StoredWaiter(now, caller, 9, LIMITS[kind], "", *details).as_caller(
            name, str(caller), now
        )

    return {
        name: Contest(
            [holder(name, *each) for each in holders[name] if each[0] in wants],
            [waiter(name, *each) for each in queues[name]],
        )
        for name in NAMES
    }


@settings(max_examples=400)
@given(callers)
def test_only_the_stuck_give_way_and_that_frees_everyone(wishes):
    holders, queues = arrange(wishes)
    first, second = view_of(holders, queues, 1), view_of(holders, queues, 2)
    owners = [str(caller) for caller in range(len(wishes))]

    victims = {int(owner) for owner in confirmed_deadlocks(second, [first], owners)}

    assert left_waiting(holders, queues, victims) == set()
    for victim in victims:
        younger = range(victim + 1, len(wishes))
        assert victim in left_waiting(holders, queues, younger)
    assert confirmed_deadlocks(second, [], owners) == {}
    assert confirmed_deadlocks(second, [second], owners) == {}  # Nobody has checked in.
