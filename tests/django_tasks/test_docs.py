import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from unittest.mock import Mock

import pytest
from django.tasks import task_backends

from tests.docs.examples import examples_in
from tests.project.models import Account

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def page(database, redis, settings, monkeypatch):
    """A real module, since a backend finds a task by its path."""
    settings.TASKS = {"default": {"BACKEND": "django.tasks.backends.dummy.DummyBackend"}}
    page = module_from_spec(ModuleSpec("django_tasks_page", None))
    monkeypatch.setitem(sys.modules, page.__name__, page)
    page.mailer, page.search, page.shop = Mock(), Mock(), Account()
    for example in examples_in("django-tasks.md"):
        exec(example, vars(page))
    return page


def test_the_examples_enqueue_one_receipt_and_one_reindex(page):
    for result in task_backends["default"].results:
        result.task.call(*result.args)
    page.mailer.send.assert_called_once_with(7, "")
    page.search.rebuild.assert_called_once_with(page.shop.pk)


def test_a_second_export_is_refused(page):
    answers = [page.start_export(1), page.start_export(1)]
    id = task_backends["default"].results[-1].id
    assert answers == [f"Started as {id}.", f"Asked for already, as {id}."]
