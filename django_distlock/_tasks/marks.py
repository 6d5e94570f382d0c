"""A mark is a note under a name and a key, which the store keeps for a time."""

from collections.abc import Iterable

from django_distlock._stores.operations import Mark, MessageState, ReadMark
from django_distlock._tasks.store import ask


def mark(names: Iterable[str], key: str, state: MessageState, life: float) -> None:
    ask(*(Mark(name, key, state, life) for name in names))


def is_marked(names: Iterable[str], key: str) -> bool:
    """Whether any of the names is."""
    return any(ask(*(ReadMark(name, key) for name in names)))
