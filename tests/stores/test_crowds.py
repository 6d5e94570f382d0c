"""Long queues on the database store, which keeps most of each process's waiters out of the row."""

import asyncio
import random

import pytest

from django_distlock import distlock
from django_distlock._stores import operations as op
from django_distlock._stores.database import DatabaseStore, backlog
from django_distlock._stores.database.tables.memory import MemoryTable
from django_distlock._support.clock import REAL_TIME
from tests.stores.test_conformance import request
from tests.support.holders import wait_for_waiters


class Table(MemoryTable):
    """The test moves its clock. It can refuse writes, as a lost race does."""

    now, refusals, largest_write = 4 * 10**15, 0, 0

    def now_us(self):
        return self.now

    def write(self, changes, window, timeout):
        if self.refusals:
            self.refusals -= 1
            return iter(())
        self.largest_write = max(self.largest_write, len(changes[0].state))
        return super().write(changes, window, timeout)


class Crowd:
    """Processes that share a table, and queue for "a" behind the holder "first"."""

    def __init__(self, processes, direct=False):
        self.direct = direct
        self.table, self.sessions, self.waiting = Table(REAL_TIME), {}, {}
        for process in processes:
            store = DatabaseStore(self.table, "prefix")
            store.listener(process, lambda handoff: None, lambda: None)
            self.sessions[process] = store.session()
        self.onlooker = DatabaseStore(self.table, "prefix").session()
        self.onlooker.run([request("first")])

    def ask(self, process, operation):
        return self.sessions[process].run([operation])[0]

    def join(self, process, owner, kind="exclusive"):
        self.table.now += 1000
        self.waiting[owner] = request(owner, kind, address=op.Address(process, self.direct))
        assert self.ask(process, self.waiting[owner]).has_queued

    def check_in(self):
        for process in self.sessions:
            own = [o for o, each in self.waiting.items() if each.address.process_id == process]
            assert set(self.ask(process, op.CheckIn("a", own)).called) <= set(self.holders())

    def holders(self):
        return {held.label: held for held in self.onlooker.run([op.ListHolders(["a"])])[0]}

    def release_first(self):
        self.onlooker.run([op.Release("a", "first")])

    def take_turn(self):
        """Those with an offer take it up, as do those who follow them in. Then all leave."""
        entered = {}
        while offered := self.holders().keys() - entered:
            for owner in offered:
                entered[owner] = asked = self.waiting.pop(owner)
                assert type(self.ask(asked.address.process_id, asked)) is int
        for owner, asked in entered.items():
            self.ask(asked.address.process_id, op.Release("a", owner))
        return set(entered)


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_arrival_order_holds_across_processes_while_waiters_come_and_go(seed, direct):
    choices, crowd = random.Random(seed), Crowd("pqr", direct)
    owners = map(str, range(10**6))

    def join():
        crowd.table.refusals = choices.choice([0, 0, 1])
        crowd.join(choices.choice("ppqr"), next(owners), choices.choice(["exclusive", "shared"]))

    for _ in range(80):
        join()
    crowd.check_in()
    assert crowd.holders()["first"].waiters == 80
    crowd.release_first()
    while crowd.waiting:
        kinds = [each.description.kind for each in crowd.waiting.values()] + ["exclusive"]
        expected = set(list(crowd.waiting)[: max(1, kinds.index("exclusive"))])
        crowd.table.refusals = choices.choice([0, 0, 1])
        assert crowd.take_turn() == expected
        if len(crowd.waiting) > 20 and choices.random() < 0.7:
            join()
            leaver = crowd.waiting.pop(choices.choice(list(crowd.waiting)[10:]))
            leaving = choices.choice([op.Release("a", leaver.owner), request(leaver.owner)])
            crowd.ask(leaver.address.process_id, leaving)
            crowd.check_in()
    assert crowd.holders() == {}


def test_a_turn_writes_no_more_among_1000_waiters_than_among_100():
    def largest_write(waiters):
        crowd = Crowd("pq")
        for number in range(waiters):
            crowd.join("pq"[number % 2], f"{number:04}")
        crowd.table.largest_write = 0
        crowd.release_first()
        for _ in range(30):
            crowd.take_turn()
        return crowd.table.largest_write

    assert largest_write(1000) < 1.01 * largest_write(100)


def test_another_process_lists_every_waiter_in_order():
    crowd = Crowd("pq")
    for number in range(50):
        crowd.join("pq"[number % 2], str(number))
    crowd.check_in()
    crowd.release_first()
    for _ in range(20):
        crowd.take_turn()
    (listed,) = crowd.onlooker.run([op.ListWaiters("a")])
    assert [each.owner for each in listed] == [str(number) for number in range(21, 50)]


def test_a_process_keeps_its_order_though_its_times_of_arrival_do_not():
    crowd, owners = Crowd("p"), [str(number) for number in range(2 * backlog.CROWD)]
    for owner in owners:
        crowd.table.now -= 2000
        crowd.join("p", owner)
    crowd.release_first()
    assert [crowd.take_turn() for _ in owners] == [{owner} for owner in owners]


@pytest.mark.parametrize("ahead", [0, 10, 2 * backlog.CROWD])
def test_a_batch_keeps_its_order_though_its_write_loses_a_race(ahead):
    crowd, address = Crowd("pq"), op.Address("p", direct=False)
    for number in range(ahead):
        crowd.join("q", f"ahead {number}")
    batch = {str(number): request(str(number), address=address) for number in range(30)}
    crowd.table.now += 1000
    crowd.table.refusals = 2
    crowd.sessions["p"].run(list(batch.values()))
    crowd.waiting |= batch
    crowd.release_first()
    owners = list(crowd.waiting)
    assert [crowd.take_turn() for _ in owners] == [{owner} for owner in owners]


def test_a_waiter_that_comes_and_goes_in_one_batch_gets_no_turn():
    crowd, owners = Crowd("p"), [str(number) for number in range(2 * backlog.CROWD)]
    for owner in owners:
        crowd.join("p", owner)
    asking = request("cancelled", address=op.Address("p", direct=False))
    crowd.sessions["p"].run([asking, op.Release("a", "cancelled")])
    crowd.check_in()
    assert crowd.holders()["first"].waiters == len(owners)


def test_joining_a_crowd_needs_no_write_that_other_writers_could_keep_from_it():
    crowd = Crowd("p")
    for number in range(2 * backlog.CROWD):
        crowd.join("p", str(number))
    crowd.table.refusals = 10**9
    crowd.join("p", "late")


def test_a_waiter_that_is_moved_up_as_it_gives_up_costs_no_whole_lease(monkeypatch):
    def give_up_first(*arguments):
        monkeypatch.undo()
        crowd.join("p", "late")  # So that the count stands, and neither needs a write.
        assert not crowd.ask("p", request("leaver")).has_queued
        return crowd.table.write(*arguments)

    crowd, owners = Crowd("p", direct=True), [str(number) for number in range(backlog.CROWD)]
    for owner in (*owners, "leaver", "x", "y"):
        crowd.join("p", owner)
    crowd.release_first()
    for owner in owners[:-3]:
        crowd.ask("p", op.Release("a", owner))
    monkeypatch.setattr(crowd.table, "write", give_up_first)
    for owner in owners[-3:]:
        crowd.ask("p", op.Release("a", owner))
    assert crowd.holders()["leaver"].ttl <= op.SILENCE


def test_a_dead_process_holds_up_nobody():
    crowd = Crowd("pq")
    for number in range(2 * backlog.CROWD):
        crowd.join("p", str(number))
    del crowd.sessions["p"]
    crowd.join("q", "alive")
    for _ in range(2):
        crowd.table.now += 10**6
        crowd.check_in()
    crowd.release_first()
    assert crowd.take_turn() == {"alive"}


def test_waiters_that_ignore_their_offers_cost_nobody_a_place():
    crowd = Crowd("pq")
    for number in range(backlog.CROWD):
        crowd.join("q", f"ignores {number}", "shared")
    for owner in ("ignores", "ignores too"):
        crowd.join("p", owner, "shared")
    crowd.join("p", "older")
    crowd.join("q", "younger")
    crowd.release_first()
    crowd.waiting = {owner: crowd.waiting[owner] for owner in ("older", "younger")}
    for _ in range(2):
        crowd.table.now += 800_000
        crowd.check_in()
    assert [crowd.take_turn(), crowd.take_turn()] == [{"older"}, {"younger"}]


@pytest.mark.parametrize("place", ["postgresql", "mariadb", "sqlite"])
def test_tasks_enter_in_the_order_in_which_they_asked(lock_database):
    async def take_turn(number):
        async with distlock("a", wait=None):
            entered.append(number)

    async def main():
        async with distlock("a"):
            turns = asyncio.gather(*map(take_turn, range(100)))
            await asyncio.to_thread(wait_for_waiters, "a", 100)
        await turns

    entered = []
    asyncio.run(main())
    assert entered == list(range(100))
