"""Asking the store. A *mark* is a note under a name and a key, which it keeps for a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django_distlock._leases.service import ask, current_service
from django_distlock._stores.operations import Mark, MessageState, ReadMark
from django_distlock.exceptions import LockUnavailable
from django_distlock.signals import logger


def import_the_store() -> None:
    current_service()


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
