"""Matches each exit from a lock object with its entry. Python passes nothing between the two."""

import inspect
from dataclasses import dataclass
from types import FrameType
from weakref import ref

from django_distlock._leases.actors import Actor, current_actor
from django_distlock._lock.block import Block
from django_distlock._lock.pacing import RateBlock

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

# A generator's or coroutine's frame, which any actor may go on to finish. None for other frames.
FrameId = tuple[int, int] | None


@dataclass(slots=True, eq=False)
class OpenBlock:
    frame: FrameId
    actor: ref[Actor]
    block: Block | RateBlock | None  # None for an attempt that found the lock busy.


def identify(frame: FrameType) -> FrameId:
    """By ids, since a reference would keep an abandoned coroutine from being closed."""
    code = frame.f_code
    return (id(frame), id(code)) if code.co_flags & _RESUMABLE else None


def pop_entry(entries: list[OpenBlock], frame: FrameType) -> Block | RateBlock | None:
    latest_first = entries[::-1]
    entry = latest_first[0] if len(latest_first) == 1 else _match(latest_first, identify(frame))
    entries.remove(entry)
    return entry.block


def _match(entries: list[OpenBlock], frame: FrameId) -> OpenBlock:
    actor = current_actor()
    for entry in entries:
        if entry.frame == frame and (frame or entry.actor() is actor):
            return entry
    # Not a with statement, but an ExitStack or a fixture, perhaps finished by another actor.
    for entry in entries:
        if entry.actor() is actor:
            return entry
    if entries and all(entry.actor is entries[0].actor for entry in entries):
        return entries[0]
    raise RuntimeError("A shared distlock object must be left where it was entered.")
