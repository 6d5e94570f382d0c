"""The dummy backend keeps calls queued, and the immediate one runs them in the caller."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.tasks import task_backends
from django.utils import timezone

from django_distlock import LockUnavailable, held_locks
from django_distlock.django_tasks import DuplicateTask
from django_distlock.testing import fake_locks
from tests.django_tasks import tasks
from tests.support.waiting import wait_until

DUMMY = {"BACKEND": "django.tasks.backends.dummy.DummyBackend", "QUEUES": []}


@pytest.fixture
def queue(settings, redis):
    settings.TASKS = {"default": DUMMY, "other": DUMMY}
    return task_backends["default"].results


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as pool:
        yield pool


def test_a_duplicate_gets_the_first_result(queue):
    first, second = tasks.plain.enqueue("a", "first"), tasks.plain.enqueue("a", note="second")
    assert (second.id, second.args) == (first.id, ["a", "first"])
    assert tasks.plain.enqueue("b").id != first.id
    assert len(queue) == 2


def test_an_async_duplicate_gets_the_first_result(queue):
    async def enqueue_five():
        return await asyncio.gather(*(tasks.asynchronous.aenqueue("a") for _ in range(5)))

    assert len({result.id for result in asyncio.run(enqueue_five())}) == 1


def test_arguments_are_compared_as_json_with_their_defaults(queue):
    first = tasks.bare.enqueue(1)
    assert tasks.bare.enqueue(key=1, items=[], urgent=False).id == first.id
    assert tasks.bare.enqueue("1").id != first.id
    assert tasks.bare.enqueue(1, urgent=True).id != first.id
    assert tasks.bare.enqueue({"a": 1, "b": 2}).id == tasks.bare.enqueue({"b": 2, "a": 1}).id
    assert tasks.single.enqueue(1).id == tasks.single.enqueue(2).id


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((object(),), "'key' of .*plain has no stable form"),
        (("a", object()), "Unsupported type"),
        ((), "key"),
    ],
)
def test_a_bad_call_is_refused_and_leaves_no_claim(queue, args, message):
    with pytest.raises(TypeError, match=message):
        tasks.plain.enqueue(*args)
    assert (queue, held_locks()) == ([], [])


def test_raise_names_the_twin(queue):
    first = tasks.raising.enqueue("a")
    with pytest.raises(DuplicateTask) as caught:
        tasks.raising.enqueue("a")
    assert (caught.value.task_name, caught.value.task_id) == (tasks.raising.module_path, first.id)


def test_using_changes_the_call_but_not_its_twins(queue):
    first = tasks.plain.using(priority=5, queue_name="mail").enqueue("a")
    assert (first.task.priority, first.task.queue_name) == (5, "mail")
    assert tasks.plain.enqueue("a").id == tasks.plain.using(priority=9).enqueue("a").id == first.id


def test_a_call_that_this_backend_does_not_have_is_no_twin(queue):
    first = tasks.plain.enqueue("a")
    queue.clear()
    second = tasks.plain.enqueue("a")
    elsewhere = tasks.plain.using(backend="other").enqueue("a")
    assert len({first.id, second.id, elsewhere.id}) == 3


def test_a_claim_lasts_until_a_while_after_run_after(queue):
    later = tasks.short_claim.using(run_after=timezone.now() + timedelta(hours=1)).enqueue("later")
    first = tasks.short_claim.enqueue("now")
    wait_until(lambda: tasks.short_claim.enqueue("now").id != first.id)
    assert tasks.short_claim.enqueue("later").id == later.id


def test_a_claim_shows_only_the_arguments_that_make_twins(queue):
    result = tasks.plain.enqueue("a", "secret")
    (claim,) = held_locks()
    assert (claim.task_name, claim.task_id) == (tasks.plain.module_path, result.id)
    assert claim.call == "(key='a')"


def test_tenants_have_no_twins_in_common(queue, settings):
    first = tasks.plain.enqueue("a")
    settings.DISTLOCK = {"SCOPE": "platform.system"}
    assert first.id != tasks.plain.enqueue("a").id == tasks.plain.enqueue("a").id


def test_without_the_store_only_queue_goes_ahead(settings):
    settings.TASKS = {"default": DUMMY}
    with pytest.raises(LockUnavailable):
        tasks.plain.enqueue("a")
    assert task_backends["default"].results == []
    assert tasks.queueing.enqueue("a").id != tasks.queueing.enqueue("a").id


def test_fake_locks_need_no_redis(settings):
    settings.TASKS = {"default": DUMMY}
    with fake_locks():
        assert tasks.plain.enqueue("a").id == tasks.plain.enqueue("a").id


@pytest.mark.parametrize("task", [tasks.plain, tasks.asynchronous])
def test_immediate_calls_run_one_after_another_and_leave_nothing(journal, task):
    assert task.enqueue("a", "one").return_value == "one"
    assert task.enqueue("a", "fail").errors[0].exception_class is RuntimeError
    assert asyncio.run(task.aenqueue("a", "two")).return_value == "two"
    assert held_locks() == []


def test_an_immediate_duplicate_gets_the_id_and_state_of_the_run(journal, threads):
    journal.shut("a")
    running = threads.submit(tasks.plain.enqueue, "a")
    journal.wait_for_start("a")
    duplicate = tasks.plain.enqueue("a")
    journal.open_all()
    assert (duplicate.id, duplicate.status) == (running.result().id, "RUNNING")
    assert journal.events("a") == ["start", "end"]


def test_a_result_that_cannot_be_fetched_makes_up_no_value(journal):
    first, duplicate = tasks.cooling.enqueue("a", "one"), tasks.cooling.enqueue("a", "two")
    assert (duplicate.id, duplicate.status) == (first.id, "SUCCESSFUL")
    with pytest.raises(ValueError, match=r"duplicate.*cannot fetch"):
        _ = duplicate.return_value


@pytest.mark.parametrize("task", [tasks.paging, tasks.paging_asynchronously])
def test_an_immediate_run_may_enqueue_its_twin(journal, task):
    assert task.enqueue("a").status == "SUCCESSFUL"
    assert journal.events("a")[::2] == ["start 1", "start 2", "start 3"]
    assert held_locks() == []


def test_a_direct_call_waits_for_its_twin(journal, threads):
    journal.shut("a")
    threads.submit(tasks.plain.enqueue, "a", "sent")
    journal.wait_for_start("a")
    direct = threads.submit(tasks.plain.call, "a", "direct")
    wait_until(lambda: held_locks()[0].waiters)
    journal.open_all()
    assert direct.result() == "direct"
    assert journal.events("a") == ["start sent", "end sent", "start direct", "end direct"]


def test_a_direct_call_without_the_store_does_not_run():
    with pytest.raises(LockUnavailable):
        tasks.bare.call("a")
