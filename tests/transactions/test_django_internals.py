"""What `_patches/django.py` and the hooks assume of Django. If one of these fails, look there."""

from contextlib import suppress

import pytest
from django.db import connection, connections, transaction

from django_distlock._lock.transactions.hooks import Hooks

pytestmark = [pytest.mark.parametrize("database", ["sqlite"], indirect=True), pytest.mark.oldest]


@pytest.fixture
def calls(database):
    """The connection's methods as `atomic` calls them, with the depth of blocks at the time."""
    seen, wrapper = [], connections["default"]

    def spy(name, method):
        def call(*args, **kwargs):
            seen.append((name, len(wrapper.atomic_blocks), wrapper.in_atomic_block))
            return method(*args, **kwargs)

        return call

    wrapper.ensure_connection()
    for name in {*Hooks.METHODS, "savepoint_commit"} - {"_prepare_cursor"}:
        setattr(wrapper, name, spy(name, getattr(wrapper, name)))
    return seen


def test_a_commit_goes_through_the_instance_and_precedes_the_callbacks(calls):
    with transaction.atomic():
        assert connection.autocommit is False
        transaction.on_commit(lambda: calls.append("callback"))
    switch = ("set_autocommit", 0, False)
    assert calls == [switch, ("commit", 0, False), switch, "callback"]


def test_a_block_is_popped_before_its_savepoint_ends(calls):
    with suppress(KeyError), transaction.atomic(), transaction.atomic():
        assert len(connection.savepoint_ids) == 1
        with transaction.atomic(savepoint=False):
            assert connection.savepoint_ids[-1] is None
        raise KeyError
    assert calls[1:4] == [
        ("savepoint_rollback", 1, True),
        ("savepoint_commit", 1, True),
        ("rollback", 0, False),
    ]


def test_the_flags(database):
    with transaction.atomic():
        assert connection.atomic_blocks[0]._from_testcase is False
        assert (connection.needs_rollback, connection.closed_in_transaction) == (False, False)
        connection.close()
        assert (connection.needs_rollback, connection.closed_in_transaction) == (True, True)
    assert connection.connection is None


def test_execute_wrapper_removes_the_last(database):
    with connection.execute_wrapper(print):
        connection.execute_wrappers.insert(0, repr)
    assert connection.execute_wrappers.pop(0) is repr
    assert print not in connection.execute_wrappers


def test_a_callback_can_be_put_first(database):
    order = []
    with transaction.atomic():
        assert connection.commit_on_exit is True
        transaction.on_commit(lambda: order.append("theirs"))
        connection.run_on_commit.insert(
            0, (set(), lambda: order.append(connection.autocommit), False)
        )
    assert order == [True, "theirs"]
