"""What every store must do. This is the specification of `_stores/base.py` and its operations."""

import queue
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest

from django_distlock._stores import operations as op
from django_distlock._stores.base import unwrap
from django_distlock._stores.records import describe
from tests.stores.conftest import DATABASES
from tests.support.waiting import PATIENCE, wait_until

pytestmark = pytest.mark.parametrize("place", ["redis", "memory", *DATABASES])

LONG = 60
BRIEF = 0.02
POLLING = op.Address("process", direct=False)
WITH_MESSAGES = {"redis", "memory", "postgresql"}
LIMITS = {"exclusive": 1, "shared": 0, "counted": 2, "task": 1}


def caller(owner, kind="exclusive"):
    """The label is the owner, so that a listing shows who is who."""
    return describe(7, kind, "a thread", "shop.py:1", owner)


def request(owner, kind="exclusive", *, name="a", lease=LONG, limit=None, address=None):
    limit = LIMITS[kind] if limit is None else limit
    return op.Acquire(name, owner, lease, limit, caller(owner, kind), address)


def outlast_brief_leases():
    time.sleep(BRIEF + 0.005)


class Asker:
    def __init__(self, session):
        self.run = session.run

    def __call__(self, operation):
        (reply,) = self.run([operation])
        return unwrap(reply)

    def take(self, *args, **kwargs):
        token = self(request(*args, **kwargs))
        assert type(token) is int
        return token

    def join(self, *args, address=POLLING, **kwargs):
        busy = self(request(*args, address=address, **kwargs))
        assert (busy.holder.label, busy.has_queued) == ("first", True)
        return busy

    def holders(self, name="a"):
        return {holder.label: holder for holder in self(op.ListHolders([name]))}

    def queue(self, name="a"):
        return [waiter.label for waiter in self(op.ListWaiters(name))]

    def claim(self, message, *, lease=LONG, yield_to_run=True):
        owner = f"sending:{message}"
        return self(op.Claim("a", owner, lease, caller(owner, "task"), yield_to_run))

    def start(self, message, owner, *, claim_lease=LONG):
        claims = f"sending:{message}", f"queued:{message}"
        run = ("a", owner, LONG, caller(owner, "task"))
        return self(op.Start(*run, message, *claims, claim_lease))


@pytest.fixture
def ask(store):
    with closing(store.session()) as session:
        yield Asker(session)


class TestLeases:
    def test_a_holder_keeps_others_out_until_it_releases(self, ask):
        token = ask.take("first")
        busy = ask(request("second"))
        assert (busy.holder.label, busy.holder.token) == ("first", token)
        assert LONG - PATIENCE < busy.next_end <= LONG
        assert abs(busy.asked_at / 1e6 - time.time()) < PATIENCE
        assert ask(op.IsHeld("a")) is True
        assert ask.queue() == []
        assert ask(op.Release("a", "second")) is False
        assert ask(op.Release("a", "first")) is True
        assert ask(op.Release("a", "first")) is False
        assert ask(op.IsHeld("a")) is False
        assert ask.take("second") > token

    def test_asking_again_restarts_the_lease_and_keeps_the_token(self, ask):
        token = ask.take("first")
        assert ask.take("first", lease=10 * LONG) == token
        assert ask.holders()["first"].expires_in > LONG

    def test_a_lease_that_has_ended_is_gone_for_every_purpose(self, ask):
        token = ask.take("first", lease=BRIEF)
        outlast_brief_leases()
        assert ask(op.IsHeld("a")) is False
        assert ask.holders() == {}
        assert ask(op.Confirm([("a", "first")])) == [False]
        assert ask(op.Renew([("a", "first", LONG)])) == [False]
        assert ask(op.Transfer("a", "first", "heir", LONG, caller("heir"))) is None
        assert ask(op.RaiseToken("a", "first", token)) is None
        assert ask(op.Evict("a", [token])) is False
        assert ask.take("second") > token

    def test_renewal_answers_for_each_lease_and_confirming_changes_nothing(self, ask):
        token = ask.take("first")
        ask.take("first", name="b")
        leases = [("b", "nobody"), ("a", "first"), ("c", "first"), ("b", "first")]
        assert ask(op.Confirm(leases)) == [False, True, False, True]
        assert ask.holders()["first"].ttl == LONG
        assert ask(op.Renew([(*lease, 10 * LONG) for lease in leases])) == [False, True] * 2
        held = ask.holders()["first"]
        assert (held.token, held.ttl) == (token, 10 * LONG)
        assert held.expires_in > LONG

    def test_a_renewal_can_shorten_a_lease(self, ask):
        ask.take("first")
        assert ask(op.Renew([("a", "first", BRIEF)])) == [True]
        outlast_brief_leases()
        ask.take("second")

    def test_a_transfer_keeps_the_token_and_disowns_the_old_owner(self, ask):
        token, since = ask.take("first"), ask.holders()["first"].since
        for _ in range(2):
            assert ask(op.Transfer("a", "first", "heir", 10 * LONG, caller("heir"))) == token
        (held,) = ask.holders().values()
        assert (held.label, held.ttl, held.since) == ("heir", 10 * LONG, since)
        assert ask(op.Renew([("a", "first", LONG), ("a", "heir", LONG)])) == [False, True]
        assert ask(op.Transfer("a", "first", "rival", LONG, caller("rival"))) is None

    def test_a_token_is_the_time_of_its_grant_in_microseconds(self, ask):
        """So tokens go on rising after a wipe, and after a move to another store."""
        assert abs(ask.take("first") / 1e6 - time.time()) < PATIENCE

    def test_tokens_go_on_from_a_raised_one(self, ask):
        above = ask.take("first") + 3600 * 10**6
        raised = ask(op.RaiseToken("a", "first", above))
        assert ask.holders()["first"].token == raised > above
        assert ask(op.RaiseToken("a", "nobody", above)) is None
        ask(op.Release("a", "first"))
        assert ask.take("second") > raised

    def test_eviction_ends_only_the_leases_with_those_tokens(self, ask):
        tokens = [ask.take(owner, "shared") for owner in ("first", "second", "third")]
        assert ask(op.Evict("a", tokens[:2])) is True
        assert ask(op.Evict("a", tokens[:2])) is False
        assert set(ask.holders()) == {"third"}


class TestKinds:
    @pytest.mark.parametrize("held", ["exclusive", "shared", "counted"])
    def test_only_readers_and_counted_callers_join_their_own_kind(self, ask, held):
        for kind in LIMITS:
            ask.take("first", held, name=kind)
            joined = isinstance(ask(request("second", kind, name=kind)), int)
            assert joined == (kind == held != "exclusive")

    def test_each_counted_caller_goes_by_its_own_limit(self, ask):
        ask.take("first", "counted", lease=10 * LONG)
        ask.take("second", "counted")
        assert ask(request("third", "counted")).holder.label == "second"  # It ends first.
        ask.take("third", "counted", limit=3)

    def test_a_dead_holder_frees_its_place_among_live_ones(self, ask):
        ask.take("live", "counted")
        ask.take("dead", "counted", lease=BRIEF)
        outlast_brief_leases()
        ask.take("third", "counted")
        assert set(ask.holders()) == {"live", "third"}


class TestQueue:
    def test_waiters_are_served_in_order_and_readers_together(self, ask):
        ask.take("first")
        waiters = {"r1": "shared", "r2": "shared", "writer": "exclusive", "r3": "shared"}
        for owner, kind in [*waiters.items(), ("r1", "shared")]:  # Asking again keeps the place.
            ask.join(owner, kind)
        assert ask.queue() == list(waiters)
        assert ask.holders()["first"].waiters == 4
        for leaving, entering in [("first", "r1 r2"), ("r1", "r2"), ("r2", "writer")]:
            ask(op.Release("a", leaving))
            assert set(ask.holders()) == set(entering.split())
        assert ask(op.CheckIn("a", ["writer", "r3", "unknown"])).called == ["writer", "unknown"]

    def test_nobody_overtakes_a_waiter_and_one_that_leaves_lets_others_in(self, ask):
        ask.take("first", "shared")
        for leave in (op.Release("a", "writer"), request("writer")):
            ask.join("writer")
            assert ask(request("late", "shared")).holder.label == "first"
            ask.join("late", "shared")
            ask(leave)
            assert (set(ask.holders()), ask.queue()) == ({"first", "late"}, [])
            ask(op.Release("a", "late"))

    def test_an_offer_is_brief_until_it_is_taken_up(self, ask):
        token = ask.take("first")
        ask.join("second")
        ask(op.Evict("a", [token]))
        offer = ask.holders()["second"]
        assert offer.expires_in <= op.SILENCE
        assert ask.take("second", address=POLLING) == offer.token > token
        assert ask.holders()["second"].ttl == LONG

    def test_a_check_in_serves_the_queue_once_a_lease_has_ended(self, ask):
        ask.take("first")
        assert LONG - PATIENCE < ask.join("second").next_end <= LONG
        next_end, called = ask(op.CheckIn("a", ["second"]))
        assert (LONG - PATIENCE < next_end <= LONG, called) == (True, [])
        ask(op.Renew([("a", "first", BRIEF)]))
        outlast_brief_leases()
        assert ask(op.CheckIn("a", ["second"])).called == ["second"]
        assert set(ask.holders()) == {"second"}

    @pytest.mark.slow
    def test_a_silent_waiter_is_passed_over_and_its_offer_lapses(self, ask):
        for name in "ab":
            ask.take("first", name=name)
            ask.join("silent", name=name)
            ask.join("alive", name=name)
        ask(op.Release("b", "first"))

        def is_forgotten():
            _, (_, called) = ask.run([op.CheckIn(name, ["alive"]) for name in "ab"])
            return called and ask.queue("a") == ["alive"]

        wait_until(is_forgotten, interval=0.05)
        assert ask.holders("a")["first"].waiters == 1
        ask(op.Release("a", "first"))
        assert set(ask.holders("a")) == set(ask.holders("b")) == {"alive"}


class TestListing:
    def test_a_holder_and_a_waiter_are_described_as_they_described_themselves(self, ask):
        note = "100% 'é' \\ \0 \ud800"
        described = caller("first", "shared").plus(note=note)
        token = ask(op.Acquire("a", "first", LONG, 0, described, None))
        ask.join("second")
        (held,), (waiter,) = ask(op.ListHolders(["a", "free"])), ask(op.ListWaiters("a"))
        assert (held.name, held.kind, held.note, held.token) == ("a", "shared", note, token)
        assert (held.pid, held.thread, held.site, held.ttl) == (7, "a thread", "shop.py:1", LONG)
        assert abs((datetime.now(UTC) - held.since).total_seconds()) < PATIENCE
        assert held.held_for + held.expires_in == pytest.approx(LONG)
        assert (waiter.name, waiter.kind, waiter.label) == ("a", "exclusive", "second")
        assert (waiter.owner, waiter.limit, waiter.seen_ms) == ("second", 1, waiter.since_ms)
        assert 0 <= waiter.waited < PATIENCE

    def test_a_report_is_listed_until_a_transfer(self, ask):
        ask.take("first")
        report = ('["b","first.2"]', '[["shop.py",3,"pay"]]')
        assert ask(op.Report("a", "nobody", *report)) is False
        assert ask(op.Report("a", "first", *report)) is True
        ask(op.Renew([("a", "first", LONG)]))
        held = ask.holders()["first"]
        assert (held.waiting_for, held.stack) == ("b", (("shop.py", 3, "pay"),))
        assert ask(op.ListHolders(["a"], reports=False))[0].stack == ()
        ask(op.Transfer("a", "first", "heir", LONG, caller("heir")))
        assert ask.holders()["heir"].waiting_for == ""

    def test_names_are_compared_exactly_and_come_back_whole(self, ask):
        names = ["a", "A", "a ", "á", "a\0", "\ud800", "🔒" * 1000, "%s'\"\\;--", "{a}"]
        names += ["a" + op.CLAIM_SUFFIX, "a" + op.CLAIM_SUFFIX * 2]
        for name in names:
            ask.take(f"owner-{names.index(name)}", name=name)
        assert sorted(ask(op.ListNames())) == sorted(names)
        assert sorted(held.name for held in ask(op.ListHolders(names))) == sorted(names)

    def test_nothing_is_an_answer(self, ask):
        empty = [op.ListNames(), op.ListHolders([]), op.ListWaiters("a"), op.Renew([])]
        assert ask.run(empty) == [[], [], [], []]
        assert ask.run([]) == []


class TestTasks:
    CLAIM = "a" + op.CLAIM_SUFFIX

    def test_a_claim_keeps_twins_out_until_it_ends(self, ask):
        assert ask.claim("m1") is None
        assert ask.claim("m1") is None
        state, owner, holder = ask.claim("m2")
        assert (state, owner, holder.name) == ("queued", "sending:m1", self.CLAIM)
        assert ask.claim("m1", lease=BRIEF) is None
        outlast_brief_leases()
        assert ask.claim("m2") is None

    def test_starting_turns_the_claim_into_a_run(self, ask):
        ask.claim("m1")
        token = ask.start("m1", "worker")
        assert ask.start("m1", "worker") == token == ask.holders()["worker"].token
        assert ask.holders(self.CLAIM) == {}
        state, owner, holder = ask.claim("m2")
        assert (state, owner, holder.name) == ("running", "worker", "a")
        assert ask.claim("m2", yield_to_run=False) is None

    def test_a_message_that_finds_the_run_busy_keeps_its_claim(self, ask):
        ask.start("m1", "worker")
        ask.claim("m2", yield_to_run=False)
        ask(op.Transfer(self.CLAIM, "sending:m2", "queued:m2", LONG, caller("queued", "task")))
        assert ask.start("m2", "other", claim_lease=10 * LONG) == "busy"
        assert set(ask.holders()) == {"worker"}
        assert ask.holders(self.CLAIM)["queued"].ttl == 10 * LONG

    def test_a_marked_message_loses_its_claim_and_does_not_start(self, ask):
        for state in ("finishing", "finished"):
            ask.claim("m1")
            assert ask(op.Mark("a", "m1", state, LONG)) is None
            assert ask.start("m1", "worker") == state
            assert ask.holders(self.CLAIM) == ask.holders() == {}
        assert isinstance(ask.start("m2", "worker"), int)

    def test_a_waiting_mark_stops_nothing(self, ask):
        assert ask(op.ReadMark("a", "m1")) is None
        ask(op.Mark("a", "m1", "waiting", LONG))
        assert ask(op.ReadMark("a", "m1")) == "waiting"
        assert isinstance(ask.start("m1", "worker"), int)
        ask(op.Mark("a", "m1", "finished", LONG))
        assert ask(op.ReadMark("a", "m1")) == "finished"

    def test_a_mark_ends(self, ask):
        ask(op.Mark("a", "m1", "finished", BRIEF))
        outlast_brief_leases()
        assert isinstance(ask.start("m1", "worker"), int)


class TestSessions:
    def test_a_batch_is_applied_in_order(self, ask):
        mark = op.Mark("a", "m1", "finished", LONG)
        start = op.Start("a", "worker", LONG, caller("worker", "task"), "m1", "s", "q", LONG)
        batch = [request("first"), request("second"), op.Release("a", "first"), request("second")]
        first, busy, released, second, _, unstarted = ask.run([*batch, mark, start])
        assert (busy.holder.token, released, unstarted) == (first, True, "finished")
        assert second > first

    def test_many_names_at_once(self, ask):
        names = [f"name:{number}" for number in range(600)]
        tokens = ask.run([request("first", name=name) for name in names])
        held = {holder.name: holder.token for holder in ask(op.ListHolders(names))}
        assert held == dict(zip(names, tokens, strict=True))
        assert ask.run([op.Release(name, "first") for name in names[::2]]) == [True] * 300
        assert ask(op.Renew([(name, "first", LONG) for name in names])) == [False, True] * 300

    def test_what_was_closed_can_be_used_again(self, store):
        with closing(store.session()) as session:
            (token,) = session.run([request("first")])
            session.close()
            store.close()
            assert session.run([request("first")]) == [token]

    def test_racing_sessions_never_exceed_a_limit_or_share_a_token(self, store):
        def race(owner):
            with closing(store.session()) as session:
                return session.run([request(owner, "counted", name=name) for name in names])

        names = [f"name:{number}" for number in range(30)]
        with ThreadPoolExecutor(5) as pool:
            for replies in zip(*pool.map(race, "vwxyz"), strict=True):
                tokens = [reply for reply in map(unwrap, replies) if isinstance(reply, int)]
                assert len(tokens) == len(set(tokens)) == 2


class TestHandoffs:
    @pytest.fixture
    def heard(self, store, place, process):
        """The hand-offs to that process. A store that cannot listen leaves its waiters to poll."""
        handoffs = queue.SimpleQueue()
        listener = store.listener(process, handoffs.put, lambda: None)
        listener.start()
        if place in WITH_MESSAGES:
            wait_until(lambda: listener.listening)
        yield handoffs if place in WITH_MESSAGES else None
        listener.stop()

    def test_a_listener_hears_of_its_own_hand_offs(self, store, ask, heard, process):
        ask.take("first")
        ask.join("stranger", "shared", address=op.Address("elsewhere", direct=False))
        direct = store.hands_over_directly and heard is not None
        busy = ask.join("second", "shared", address=op.Address(process, direct))
        ask(op.Release("a", "first"))
        held = ask.holders()["second"]
        assert (held.ttl == LONG) == direct
        if heard:
            owner, token, granted_at, is_offer = heard.get(timeout=PATIENCE)
            assert not (direct and is_offer)
            assert (owner, token) == ("second", held.token)
            assert granted_at >= busy.asked_at

    def test_a_direct_waiter_whose_process_has_gone_gets_no_whole_lease(self, store, ask):
        ask.take("first")
        ask.join("gone", address=op.Address("elsewhere", store.hands_over_directly))
        ask(op.Release("a", "first"))
        assert all(held.expires_in <= op.SILENCE for held in ask.holders().values())

    def test_one_that_has_gone_does_not_fail_a_batch(self, store, ask, heard, process):
        for name, each in {"a": "elsewhere", "b": process}.items():
            ask.take("first", name=name)
            address = op.Address(each, store.hands_over_directly)
            ask.join(each, name=name, address=address)
        assert ask.run([op.Release(name, "first") for name in "ab"]) == [True, True]
        assert all(held.expires_in <= op.SILENCE for held in ask.holders("a").values())
        assert list(ask.holders("b")) == [process]
