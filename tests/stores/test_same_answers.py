"""Random histories get the same answers from the Lua scripts and from their Python twins."""

import random
from contextlib import closing
from hashlib import sha1

import pytest

from django_distlock._conf import get_config
from django_distlock._stores import open_store
from django_distlock._stores import operations as op
from django_distlock._stores.database import DatabaseStore, transitions
from django_distlock._stores.database.tables.memory import MemoryTable
from django_distlock._stores.records import describe
from django_distlock._stores.redis import scripts
from django_distlock._support.clock import REAL_TIME
from tests.support.waiting import wait_until

LOCK, RUN = "lock", "run"
NAMES = [LOCK, RUN, RUN + op.CLAIM_SUFFIX]
TERMS = [("exclusive", 1), ("shared", 0), ("counted", 1), ("counted", 2), ("counted", 3)]
FOR_EVER = 10**6  # A mark ends by Redis's own clock, which cannot be turned.


class Clock(MemoryTable):
    now = 4 * 10**15  # Far ahead, so that Redis's own expiry never interferes.

    def __init__(self):
        super().__init__(REAL_TIME)

    def now_us(self):
        return self.now


@pytest.fixture
def turned_scripts(monkeypatch):
    """The scripts read the time from the key `clock`."""
    clock = b"{string.match(redis.call('GET', 'clock'), '(%d+) (%d+)')}"
    ttl = b"(call('ZSCORE', index, lock.name) or 0) - now"  # The index has the same expiry.
    for script in vars(scripts).values():
        if isinstance(script, scripts.Script):
            source = script.source.replace(b"call('TIME')", clock)
            source = source.replace(b"call('PTTL', lock.holders)", ttl)
            digest = sha1(source).hexdigest().encode()
            monkeypatch.setattr(script, "by_source", scripts.pack(b"EVAL", source))
            monkeypatch.setattr(script, "by_digest", scripts.pack(b"EVALSHA", digest))
    monkeypatch.setattr(transitions, "_RECENTLY_MS", 0)  # Store every check-in, as Redis does.


def draw(choices, callers, tokens):
    """An operation by one of the latest callers, or by a new one."""
    if not callers or choices.random() < 0.3:
        name = choices.choice([LOCK, LOCK, RUN])
        kind, limit = choices.choice(TERMS) if name == LOCK else ("task", 1)
        owner = f"o{len(callers)}"
        callers.append((name, owner, limit, describe(1, kind, "thread", "site", owner)))
    recent = callers[-6:]
    name, owner, limit, description = choices.choice(recent)
    lease, message = choices.choice([0.5, 2, 9]), f"m{len(callers) // 5}{choices.randrange(2)}"
    address = choices.choice([*(op.Address("process", each) for each in (True, True, False)), None])
    task, claims = describe(1, "task", "t", "s", owner), (f"s{message}", f"q{message}")
    ask = op.Acquire(name, owner, lease, limit, description, address)
    return choices.choice(
        [
            *[ask] * 8,
            *[op.Release(name, owner)] * 3,
            *[op.CheckIn(name, [each[1] for each in recent if choices.random() < 0.7])] * 3,
            op.Renew([(each[0], each[1], lease) for each in choices.choices(recent, k=2)]),
            op.Confirm([each[:2] for each in recent]),
            op.Transfer(name, owner, f"{owner}-heir", lease, description),
            op.Report(name, owner, '["other","o1"]', '[["a.py",1,"f"]]'),
            op.RaiseToken(name, owner, max(tokens) + choices.choice([-(10**7), 10**6])),
            op.Evict(name, choices.choices(tokens[-4:], k=2)),
            op.IsHeld(name),
            op.ListHolders(NAMES, reports=False),
            op.Claim(RUN, claims[0], lease, task, choices.random() < 0.5),
            op.Transfer(NAMES[2], *claims, lease, task),
            op.Start(RUN, f"w{message}", lease, task, message, *claims, 4),
            op.Mark(RUN, message, choices.choice(["waiting", "finishing", "finished"]), FOR_EVER),
            op.ReadMark(RUN, message),
        ]
    )


def comparable(operation, reply):
    if isinstance(operation, op.ListHolders):
        return sorted(reply, key=lambda holder: (holder.name, holder.token))
    if isinstance(reply, op.Busy) and reply.holder:  # Of leases that end together, any will do.
        return reply._replace(holder=reply.holder.expires_in)
    return reply


@pytest.mark.parametrize("seed", range(6))
def test_both_answer_alike(request, redis, turned_scripts, seed):
    choices, clock, callers, tokens = random.Random(seed), Clock(), [], [1]
    store = DatabaseStore(clock, "prefix")
    python, onlooker = store.session(), store.session()  # A session remembers its last write.
    listings = [op.ListHolders(NAMES), *map(op.ListWaiters, NAMES)]
    listener = (on_redis := open_store(get_config())).listener("process", id, lambda: None)
    listener.start()  # Or Redis would take the direct waiters for dead.
    request.addfinalizer(listener.stop)
    wait_until(lambda: listener.listening)
    with closing(on_redis.session()) as lua:
        for _ in range(500):
            clock.now += choices.choice([0] * 6 + [1, 999, 10**5, 499_000, 500_000, 1_500_000])
            redis.client.set("clock", "{} {}".format(*divmod(clock.now, 10**6)))
            operation = draw(choices, callers, tokens)
            (theirs,), (ours,) = lua.run([operation]), python.run([operation])
            if isinstance(operation, op.Release):
                # Redis leaves ended leases for the next check-in to notice.
                for each in (lua, python):
                    each.run([op.CheckIn(operation.name, [])])
                assert theirs >= ours
            else:
                assert comparable(operation, theirs) == comparable(operation, ours), operation
            states = [[*map(comparable, listings, each.run(listings))] for each in (lua, onlooker)]
            assert states[0] == states[1], operation
            tokens += [held.token for held in states[0][0] if held.token not in tokens]
    assert len(tokens) > 30


@pytest.mark.parametrize("seed", range(3))
def test_both_admit_alike_and_never_too_many(redis, turned_scripts, seed):
    choices, clock, entries = random.Random(seed), Clock(), {}
    python, caller = DatabaseStore(clock, "prefix").session(), describe(1, "task", "t", "s", "l")
    with closing(open_store(get_config()).session()) as lua:
        for step in range(600):
            clock.now += choices.choice([0, 1, 999, 10**5, 300_000, 900_000])
            redis.client.set("clock", "{} {}".format(*divmod(clock.now, 10**6)))
            owner = f"o{step // 3 + choices.randrange(6)}"
            terms = (choices.choice([0, 0.02, 0.02, 0.1]), choices.choice([0, 1, 60]), 0.5)
            admit = op.Admit(
                "rate", owner, choices.choice([owner, f"for {owner}"]), 3, 1, *terms, caller
            )
            replies = [each.run([admit, op.ListHolders(["rate"])]) for each in (lua, python)]
            (theirs, held), (ours, also_held) = replies
            assert [h.expires_in for h in held] == [h.expires_in for h in also_held]
            if isinstance(theirs, int) and isinstance(ours, int):
                entries[owner] = clock.now
                assert sum(at > clock.now - 10**6 for at in entries.values()) <= 3
            else:
                assert theirs == ours, admit
    assert len(entries) > 30


def test_a_place_that_has_just_been_used_is_not_kept_again(redis):
    """Whoever wakes a line may have read it before that call started."""
    caller = describe(1, "task", "t", "s", "l")
    steps = [("worker", "call", 0.02), ("waker", "call", 0), ("next", "next", 0.02)]
    admits = [op.Admit("rate", *ids, 2, 60, grace, 60, 1, caller) for *ids, grace in steps]
    for store in (open_store(get_config()), DatabaseStore(Clock(), "prefix")):
        with closing(store.session()) as session:
            assert [type(session.run([each])[0]) for each in admits] == [int, op.NoRoom, int]
