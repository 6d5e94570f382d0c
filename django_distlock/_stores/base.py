"""The store interface. A store keeps holders and queues, and answers operations on them.

``tests/stores/test_conformance.py`` is its specification. Renewal, loss and waiting are not its
business: ``_leases`` builds them from the operations.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from django.core.checks import CheckMessage

from django_distlock._patches.redis import LockKeys
from django_distlock._stores.operations import Operation
from django_distlock.exceptions import LockUnavailable

# One for each operation: its reply, or a LockUnavailable that says why there is none.
Replies = list[Any]

# Other work for a store to call, as while it waits for a reply. It raises nothing.
Chore = Callable[[], None]


class NotDurable(LockUnavailable):
    """The store granted a lease but may forget it, so the caller must give it back."""


class Handoff(NamedTuple):
    """A release has passed the lock to a waiter."""

    owner: str
    token: int
    granted_at: int  # Microseconds on the store's clock.
    is_offer: bool = False  # True if it is one even though the waiter may be direct.


OnHandoff = Callable[[Handoff], None]


class Session(Protocol):
    """Connections that one thread uses at a time. They open when they are first needed."""

    def run(
        self,
        operations: Sequence[Operation],
        timeout: float | None = None,
        meanwhile: Chore | None = None,
    ) -> Replies:
        """Apply the operations, those on one name in their order.

        ``timeout`` shortens each wait for the store. A failed attempt may be repeated once.
        ``meanwhile`` may be called once, between sending them and reading the replies.
        """

    def close(self) -> None: ...


class Listener(Protocol):
    """Hears of the hand-offs to one process. While it does not, waiters poll."""

    listening: bool

    def start(self) -> object:
        """Begin to listen in the background, unless that has begun."""

    def stop(self) -> None: ...


class Store(Protocol):
    title: str  # How errors name it, at the start of a sentence.
    timeout: float  # The longest single wait for an answer.
    # Whether a waiter may enter on a hand-off alone. If not, it takes up an offer by asking again.
    hands_over_directly: bool
    paces_renewals: bool  # Whether they are sent in batches that are sized to its speed.

    def session(self) -> Session: ...

    def listener(self, process_id: str, on_handoff: OnHandoff, on_change: Chore) -> Listener:
        """``on_change`` is called when it starts or stops listening."""

    def keys_beside(self, cache_alias: str) -> LockKeys | None:
        """Its keys, if it has any that clearing a cache could delete."""

    def check_deployment(self) -> list[CheckMessage]:
        """What ``check --deploy`` should say. It may connect."""

    def close(self) -> None:
        """End any background work. Later use starts it again."""


def unwrap(reply: Any) -> Any:
    if isinstance(reply, LockUnavailable):
        raise reply
    return reply
