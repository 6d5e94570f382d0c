"""Keeps work from reporting a success that its transaction will not commit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connections
from django.db.transaction import TransactionManagementError

from django_distlock._patches.django import shadowing


@contextmanager
def refusing_hidden_rollback(using: str) -> Iterator[None]:
    """A caught error and ``set_rollback(True)`` leave one flag, so the latter is watched for."""
    connection: Any = connections[using]
    set_rollback, is_meant = connection.set_rollback, False
    depth = len(connection.savepoint_ids)

    def watch(rollback: bool) -> None:
        nonlocal is_meant
        set_rollback(rollback)
        if not any(connection.savepoint_ids[depth:]):  # Otherwise it undoes only an inner block.
            is_meant = rollback

    with shadowing(connection, "set_rollback", watch):
        yield
    if connection.needs_rollback and not is_meant:
        raise TransactionManagementError(
            "An error spoiled the transaction and was then caught, so all of the work was rolled "
            "back. Put the statement that may fail in a transaction.atomic() of its own, and "
            "catch the error outside that."
        )
