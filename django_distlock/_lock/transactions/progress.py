from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Progress:
    """Whether a request has committed anything that a retry would repeat."""

    committed: bool = False
    is_in_view: bool = False  # Until then only locked work counts, and not a middleware's notes.


progress: ContextVar[Progress | None] = ContextVar("distlock_progress", default=None)
