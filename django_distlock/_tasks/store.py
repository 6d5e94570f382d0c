"""Asking the store. A *mark* is a note under a name and a key, which it keeps for a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from django_distlock._leases.io import BLOCKING, finish
from django_distlock._leases.service import current_service
from django_distlock._stores.base import unwrap
from django_distlock._stores.operations import Mark, MessageState, Operation, ReadMark
from django_distlock.exceptions import LockUnavailable
from django_distlock.signals import logger


def import_the_store() -> None:
    current_service()


def ask(*operations: Operation) -> list[Any]:
    """Their replies, in one round trip. Raises ``LockUnavailable``."""
    replies = finish(BLOCKING.execute(current_service().client, operations)) if operations else []
    return [unwrap(reply) for reply in replies]


def mark(names: Iterable[str], key: str, state: MessageState, life: float) -> None:
    ask(*(Mark(name, key, state, life) for name in names))


def marks(names: Iterable[str], key: str) -> list[MessageState | None]:
    return ask(*(ReadMark(name, key) for name in names))


@contextmanager
def tolerating_outage(name: str) -> Iterator[None]:
    """For steps whose failure can cost an extra run or a delay, but no overlap and no call."""
    try:
        yield
    except LockUnavailable as error:
        logger.warning("The state of %r could not be updated. %s", name, error)
