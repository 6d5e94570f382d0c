"""The real Lua scripts on a real server, against a plain model, on a clock that we turn."""

import itertools
from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from django_distlock._stores.redis import scripts
from django_distlock._stores.redis.layout import Layout

pytestmark = pytest.mark.slow

SILENCE = 1500
STEM = Layout("model").stems[0].decode()
KEYS = [STEM + key for key in ("index", "token", "holders", "queue", "waiters")]
CLOCK = "local time = call('TIME')"
# PTTL reads the real clock. The index has the same expiry, to be read against ours.
TTL, TURNED_TTL = "call('PTTL', lock.holders)", "(call('ZSCORE', index, lock.name) or 0) - now"


@dataclass
class Caller:
    owner: str
    kind: str
    limit: int
    lease: int
    reach: str  # "direct", "offer", or "deaf": direct, with nobody subscribed.
    seen: int = 0


class Model:
    def __init__(self, now):
        self.now = now
        self.holders = {}  # owner: (caller, expiry)
        self.queue = []

    def live(self):
        return {owner: held for owner, held in self.holders.items() if held[1] > self.now}

    def has_room(self, caller):
        kinds = [held.kind for held, _ in self.live().values()]
        return not kinds or (kinds[0] == caller.kind and len(kinds) < (caller.limit or 1e9))

    def serve(self):
        while self.queue:
            head = self.queue[0]
            if head.seen + SILENCE > self.now:
                if not self.has_room(head):
                    return
                if head.reach == "direct":
                    self.holders[head.owner] = (head, self.now + head.lease)
                elif head.reach == "offer":
                    self.holders[head.owner] = (head, head.seen + SILENCE)
            if self.queue.pop(0).owner in self.live() and head.kind == "exclusive":
                return

    def acquire(self, caller, stay):
        caller.seen = self.now
        exclusive = any(held.kind == "exclusive" for held, _ in self.live().values())
        if caller.owner not in self.live() and not exclusive:
            self.serve()
        if caller.owner in self.live() or (not self.queue and self.has_room(caller)):
            self.holders[caller.owner] = (caller, self.now + caller.lease)
            return True
        if not stay:
            self.release(caller)
        elif caller not in self.queue:
            self.queue.append(caller)
        return False

    def release(self, caller):
        self.holders.pop(caller.owner, None)
        if caller in self.queue:
            self.queue.remove(caller)
        self.serve()


class Protocol(RuleBasedStateMachine):
    client = None

    @initialize()
    def start(self):
        self.client.flushall()
        # Far ahead, so that Redis's own expiry never interferes.
        self.model = Model(now=4_000_000_000_000)
        self.callers, self.tokens, self.highest = [], {}, 0
        self.serials = itertools.count()

    def run(self, script, *arguments):
        source = script.source.decode()
        assert CLOCK in source
        seconds, milliseconds = divmod(self.model.now, 1000)
        source = source.replace(CLOCK, "local time = TURNED").replace(TTL, TURNED_TTL)
        # The clock rides at the end of ARGV, and is taken off before the script reads that.
        source = "local TURNED = {table.remove(ARGV), table.remove(ARGV)}\n" + source
        return self.client.eval(source, 5, *KEYS, "name", *arguments, milliseconds * 1000, seconds)

    def ask(self, caller, stay):
        channel = "nobody" if caller.reach == "deaf" else "model"
        address = f"{int(caller.reach != 'offer')} {channel}" if stay else ""
        request = (caller.owner, caller.lease, caller.limit, f"{caller.kind} {{}}", address)
        reply = self.run(scripts.ACQUIRE, *request)
        assert isinstance(reply, int) == self.model.acquire(caller, stay)

    callers_exist = precondition(lambda self: self.callers)
    recent = st.integers(1, 6)
    times = st.integers(1, 2)

    def pick(self, age):
        return self.callers[-min(age, len(self.callers))]

    @rule(
        terms=st.sampled_from(
            [("exclusive", 1), ("shared", 0), *(("counted", n) for n in (1, 2, 3))]
        ),
        lease=st.sampled_from([500, 2000, 9000]),
        reach=st.sampled_from(["direct", "direct", "offer", "deaf"]),
        stay=st.sampled_from([True, True, False]),
        times=times,
    )
    def acquire(self, terms, lease, reach, stay, times):
        self.callers.append(Caller(f"o{next(self.serials)}", *terms, lease, reach))
        for _ in range(times):
            self.ask(self.callers[-1], stay)

    @callers_exist
    @rule(age=recent, stay=st.booleans())
    def ask_again_or_give_up(self, age, stay):
        self.ask(self.pick(age), stay)

    @callers_exist
    @rule(age=recent, times=times)
    def release(self, age, times):
        caller = self.pick(age)
        for _ in range(times):
            live, known = caller.owner in self.model.live(), caller.owner in self.model.holders
            assert live <= self.run(scripts.RELEASE, caller.owner) <= known
            self.model.release(caller)

    @callers_exist
    @rule(age=recent, times=times)
    def renew(self, age, times):
        caller = self.pick(age)
        for _ in range(times):
            held = caller.owner in self.model.live()
            assert self.run(scripts.RENEW, caller.owner, caller.lease) == [held]
            if held:
                self.model.holders[caller.owner] = (caller, self.model.now + caller.lease)

    @rule(ages=st.sets(recent), step=st.sampled_from([0, 1, 499, 500, 1000, 1500]))
    def time_passes_and_some_check_in(self, ages, step):
        self.model.now += step
        callers = {self.pick(age).owner: self.pick(age) for age in ages if self.callers}
        for caller in callers.values():
            caller.seen = self.model.now
        self.model.serve()
        _, *gone = self.run(scripts.CHECK_IN, *callers)
        assert gone == [owner for owner, each in callers.items() if each not in self.model.queue]

    @rule(step=st.sampled_from([400, 2000]))
    def leases_expire_unnoticed(self, step):
        self.model.now += step

    @callers_exist
    @rule(age=recent, times=times)
    def force_release(self, age, times):
        caller = self.pick(age)
        held, token = caller.owner in self.model.live(), self.tokens.get(caller.owner, 0)
        for attempt in range(times):
            assert self.run(scripts.EVICT, token) == (held and not attempt)
        if held:
            del self.model.holders[caller.owner]
        self.model.serve()

    @invariant()
    def redis_agrees_with_the_model(self):
        if not hasattr(self, "model"):
            return
        records = {key: value.split() for key, value in self.client.hgetall(KEYS[2]).items()}
        live = {key: value for key, value in records.items() if int(value[0]) > self.model.now}
        expected = {owner: expiry for owner, (_, expiry) in self.model.live().items()}
        assert {owner: int(record[0]) for owner, record in live.items()} == expected
        queue = [caller.owner for caller in self.model.queue]
        assert self.client.lrange(KEYS[3], 0, -1) == queue
        assert sorted(self.client.hkeys(KEYS[4])) == sorted(queue)

        kinds = [record[4] for record in live.values()]
        assert len(set(kinds)) <= 1
        assert kinds.count("exclusive") <= 1
        if live:
            assert self.client.zscore(KEYS[0], "name") >= max(expected.values())

        fresh = [int(r[2]) for owner, r in live.items() if self.tokens.get(owner) != int(r[2])]
        assert len(set(fresh)) == len(fresh)
        assert all(token > self.highest for token in fresh)
        self.highest = max([self.highest, *fresh])
        self.tokens |= {owner: int(record[2]) for owner, record in live.items()}


def test_the_scripts_behave_as_the_model(redis):
    Protocol.client = redis.client
    with redis.client.pubsub() as listener:
        listener.subscribe("model")
        listener.get_message(timeout=10)
        run_state_machine_as_test(
            Protocol,
            settings=settings(max_examples=80, stateful_step_count=40, phases=["generate"]),
        )
