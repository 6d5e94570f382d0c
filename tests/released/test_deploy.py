"""Processes of the last release and of today at once, as in a rolling deploy."""

import json
import uuid

import pytest

from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("released")

VERSIONS = ("0.2", "new")
KINDS = [{}, {"shared": True}, {"limit": 2}]
NAME = "café {1}: a name"


@pytest.fixture(params=[VERSIONS, VERSIONS[::-1]], ids=" then ".join)
def order(request):
    return request.param


@pytest.fixture
def pair(site, order):
    return [site[name] for name in order]


def test_each_kind_of_lock_excludes_the_other_version(pair):
    first, second = pair
    for options, joins in zip(KINDS, [False, True, True], strict=True):
        token = first.enter(NAME, **options)
        assert not second.is_free(NAME)
        assert second.is_free(NAME, **options) == joins
        assert second.holders() == first.holders()
        assert [held["token"] for held in second.holders()] == [token]
        first.leave()
        assert second.is_free(NAME)


def test_a_release_hands_over_to_the_other_version(pair):
    first, second = pair
    for _ in range(2):  # A process listens from its first wait on, and is then a direct waiter.
        token = first.enter(NAME)
        second.begin("enter", NAME, ttl=600, wait=None)
        wait_until(lambda: first.waiters(NAME) == [1])
        first.leave()
        assert not first.is_free(NAME)
        assert second.result() > token
        assert [held["ttl"] for held in first.holders()] == [600]
        second.leave()


def test_a_handle_is_resumed_by_the_other_version(pair):
    first, second = pair
    for options in KINDS:
        tokens, handle = first.detach(NAME, "second", max_hold=900, **options)
        assert not second.is_free(NAME)
        assert second.resume(json.loads(json.dumps(handle))) == tokens
        assert first.holders() == []


def test_the_other_version_can_force_a_release(pair):
    first, second = pair
    first.detach(NAME)
    assert second.evict(NAME)
    assert first.is_free(NAME)


@pytest.mark.parametrize("atomic", [False, True])
def test_a_counter_loses_no_update(site, atomic):
    before = site["new"].total()
    for process in (site["0.2"], site["new"]):
        process.begin("add", times=20, threads=2, atomic=atomic)
    for process in (site["0.2"], site["new"]):
        process.result()
    assert site["new"].total() == before + 80


def test_the_fence_stops_a_stale_holder_of_the_other_version(site, pair):
    """Redis is put back as it was, so only the database can know of the second holder."""
    stale, successor = pair
    stale.add(atomic=True)
    before, client = stale.total(), site.locks.client
    stale.enter_and_read()
    client.swapdb(0, 1)
    successor.add(times=2, atomic=True)
    client.swapdb(0, 1)
    assert not stale.write_and_leave()
    assert successor.total() == before + 2


class TestOnTheDatabaseStore:
    @pytest.fixture(autouse=True)
    def _store(self, pair):
        setting = {"DATABASE": "default", "PREFIX": uuid.uuid4().hex}
        for process in pair:
            process.use_store(setting)
        yield
        for process in pair:
            process.use_store({})

    def test_the_versions_share_the_table(self, pair):
        test_each_kind_of_lock_excludes_the_other_version(pair)
        test_a_release_hands_over_to_the_other_version(pair)
        test_a_handle_is_resumed_by_the_other_version(pair)

    def test_crowds_of_both_versions_lose_no_update(self, site, pair):
        before = site["new"].total()
        for process in pair:
            process.begin("add", times=2, threads=20, atomic=False)
        for process in pair:
            process.result()
        assert site["new"].total() == before + 80


def test_a_refusal_that_is_stored_today_opens_in_the_last_release(site):
    assert site["0.2"].read_a_refusal(*site["new"].store_a_refusal()) == ["twin", "twin"]


def test_a_call_is_known_to_the_other_version_and_run_by_it(site, order, pair, key):
    first, second = pair
    with site.gate(key):
        task_id = first.send("merging", key, queue=key)
        assert second.send("merging", key) == task_id
        assert [held["task_id"] for held in second.holders()] == [task_id]
        with site.serving(order[1], key):
            wait_until(lambda: site.journal(key))
        assert first.send("merging", key) == task_id
    assert first.outcome(task_id) == order[1]
    wait_until(lambda: first.holders() == [])
    assert site.journal(key) == [f"start {order[1]}", f"end {order[1]}"]


def test_twins_never_overlap_on_workers_of_both_versions(site, key):
    calls = [
        (site[sender].send("queueing", key, queue=queue), queue)
        for sender in VERSIONS * 3
        for queue in VERSIONS
    ]
    assert [(task_id, site["new"].outcome(task_id)) for task_id, _ in calls] == calls
    assert [entry.split()[0] for entry in site.journal(key)] == ["start", "end"] * 12


def test_calls_that_one_version_parked_are_woken_and_run_once_by_the_other(site, order, key):
    parker, runner = order
    calls = []
    with site.gate(key), site.serving(parker, key):
        site[runner].send("queueing", key, queue=runner)
        wait_until(lambda: site.journal(key))
        for sender in ("0.1", *VERSIONS):
            calls.append(site[sender].send("queueing", key, queue=key))
            site.wait_for_log(parker, f"[{calls[-1]}] ignored")
    with site.serving(runner, key):
        assert [site[runner].outcome(task_id) for task_id in calls] == 3 * [runner]
    assert site.journal(key) == [f"start {runner}", f"end {runner}"] * 4
