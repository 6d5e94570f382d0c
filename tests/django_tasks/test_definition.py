import pickle
from dataclasses import dataclass

import pytest
from django.tasks import Task, task
from django.tasks.backends.dummy import DummyBackend
from django.tasks.exceptions import InvalidTask

from django_distlock.django_tasks import unique_task
from tests.django_tasks import tasks


def receipt(order_id):
    """Send it."""


def receipt_in_context(context, order_id): ...


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskWithRetries(Task):
    retries: int = 0


class BackendWithRetries(DummyBackend):
    task_class = TaskWithRetries


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"unique_on": ["order"]}, ValueError, r"'order', but .*receipt\(order_id\) has no such"),
        ({"unique_on": 7}, TypeError, "unique_on must be a list"),
        ({"unique_until": "start"}, ValueError, "unique_until must be one of"),
        ({"on_duplicate": "skip"}, ValueError, "on_duplicate must be one of"),
        ({"unique_lease": 0}, ValueError, "unique_lease"),
        ({"unique_queue_ttl": "1h"}, TypeError, "unique_queue_ttl"),
        ({"unique_cooldown": -1}, ValueError, "unique_cooldown"),
        ({"concurrency": 3}, TypeError, "concurrency is for Celery only"),
        ({"unique_for": 3}, TypeError, "unique_for"),
        ({"queue_name": "missing"}, InvalidTask, "'missing' is not valid"),
        ({"takes_context": True}, InvalidTask, "first argument of 'context'"),
    ],
)
def test_a_bad_option_is_an_error_at_the_definition(options, error, message):
    with pytest.raises(error, match=message):
        unique_task(**options)(receipt)


def test_the_context_cannot_make_calls_twins():
    with pytest.raises(ValueError, match="unique_on names 'context'"):
        unique_task(takes_context=True, unique_on="context")(receipt_in_context)


def test_misplaced_decorators_say_what_to_write():
    with pytest.raises(TypeError, match="by name, such as unique_on='order_id'"):
        unique_task("order_id")
    with pytest.raises(TypeError, match="in place of @task"):
        unique_task(task(receipt))
    with pytest.raises(TypeError, match="in place of @task"):
        unique_task(unique_on=[])(task(receipt))


def test_it_is_a_task_with_the_name_and_options_given():
    made = unique_task(priority=3)(receipt)
    assert isinstance(made, Task)
    assert (made.module_path, made.priority) == (f"{__name__}.receipt", 3)
    assert made.func.__doc__ == "Send it."


def test_a_backend_keeps_its_own_task_class(settings, redis):
    settings.TASKS = {"default": {"BACKEND": f"{__name__}.BackendWithRetries"}}
    made = unique_task(receipt)
    assert isinstance(made, TaskWithRetries)
    assert made.using(priority=1).retries == 0


def test_a_pickled_task_is_still_unique():
    changed = tasks.plain.using(priority=9)
    copy = pickle.loads(pickle.dumps(changed))
    assert (copy, type(copy)) == (changed, type(tasks.plain))
