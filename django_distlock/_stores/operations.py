"""What can be asked of a store, and what it replies.

Each operation is atomic for each name, goes by the store's clock, and is safe to apply twice.
An *owner* is an id that is unique to one acquisition. Durations are in seconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from django_distlock._stores.records import Description, Holder

# A waiter that has not checked in for this long is taken for dead, and an offer to it lapses.
SILENCE = 1.5

# A queued task's claim is the name of its run with this at the end.
CLAIM_SUFFIX = ":queued"

RATE_OWNER = "rate"

MessageState = Literal["waiting", "finishing", "finished"]
Unstarted = Literal["busy", "finishing", "finished"]


class Address(NamedTuple):
    """How a release reaches a waiter."""

    process_id: str
    direct: bool  # A direct waiter gets its whole lease, and any other gets an offer.


class Busy(NamedTuple):
    asked_at: int  # Microseconds on the store's clock.
    next_end: float  # How soon the next lease ends.
    holder: Holder  # Whose that lease is.
    has_queued: bool


class CheckedIn(NamedTuple):
    next_end: float
    called: list[str]  # The owners that have left the queue, granted or dropped.


class Rival(NamedTuple):
    state: Literal["queued", "running"]
    owner: str
    holder: Holder


class NoRoom(NamedTuple):
    room_in: float  # If those ahead all take their turns.
    has_queued: bool


@dataclass(slots=True)
class Acquire:
    """Replies with a token or ``Busy``. Asking again keeps a place, or restarts a lease."""

    name: str
    owner: str
    lease: float
    limit: int  # How many holders of its kind it tolerates, itself included. 0 is no limit.
    description: Description
    address: Address | None  # None stays out of the queue, or leaves it.


@dataclass(slots=True)
class CheckIn:
    """Waiters are alive. Serves the queue if a lease has ended, and replies with ``CheckedIn``."""

    name: str
    owners: Sequence[str]


@dataclass(slots=True)
class Release:
    """Gives up a lease or a place, and serves the queue. False if it surely held no lease."""

    name: str
    owner: str


@dataclass(slots=True)
class Renew:
    """Restarts leases. Replies for each with whether it stands, or with a LockUnavailable."""

    leases: Sequence[tuple[str, str, float]]  # name, owner, lease


@dataclass(slots=True)
class Confirm:
    """Replies as ``Renew`` does, and changes nothing."""

    leases: Sequence[tuple[str, str]]  # name, owner


@dataclass(slots=True)
class Transfer:
    """Restarts a lease under a new owner. Replies with its token, or None if neither holds it."""

    name: str
    owner: str
    new_owner: str
    lease: float
    description: Description


@dataclass(slots=True)
class Report:
    """Notes what a holder is doing, as ``Description.reporting`` does. Replies whether it holds.

    The lease is not touched. A ``Transfer`` brings new details, and so ends the report.
    """

    name: str
    owner: str
    wait: str  # JSON in ASCII, as the stack is.
    stack: str


@dataclass(slots=True)
class RaiseToken:
    """Replies with the holder's new, higher token, or None if it does not hold the lock."""

    name: str
    owner: str
    above: int


@dataclass(slots=True)
class Evict:
    """Ends the leases with these tokens, and serves the queue. False if there surely were none."""

    name: str
    tokens: Sequence[int]


@dataclass(slots=True)
class IsHeld:
    """Replies with whether anyone holds the name."""

    name: str


@dataclass(slots=True)
class ListNames:
    """Replies with every name that is held, and perhaps some that were until lately."""


@dataclass(slots=True)
class ListHolders:
    """Replies with a ``Holder`` for each lease on the names, in any order."""

    names: Sequence[str]
    reports: bool = True  # False leaves them out, as ``Description.unreported`` does.


@dataclass(slots=True)
class ListWaiters:
    """Replies with a ``QueuedCaller`` for each live waiter, oldest first."""

    name: str


@dataclass(slots=True)
class Claim:
    """Takes the claim to send a task. Replies with None, or with the ``Rival`` in the way."""

    name: str  # The run's.
    owner: str
    lease: float
    description: Description
    yield_to_run: bool  # Whether a run is a rival too.


@dataclass(slots=True)
class Start:
    """Turns a message's claim into the lease on its run. Replies with a token or ``Unstarted``.

    A message marked "finishing" or "finished" loses its claim and does not start. If the run is
    busy, the claim of ``queued_owner`` restarts with ``claim_lease``.
    """

    name: str
    owner: str
    lease: float
    description: Description
    message: str
    sending_owner: str
    queued_owner: str
    claim_lease: float


@dataclass(slots=True)
class Mark:
    """Notes a message's state for ``life``."""

    name: str
    message: str
    state: MessageState
    life: float


@dataclass(slots=True)
class ReadMark:
    """Replies with a message's state, or None."""

    name: str
    message: str


@dataclass(slots=True)
class Admit:
    """Counts an entry under a rate. Replies with a token or ``NoRoom``.

    The entry counts for ``grace`` and then ``window``, and asking again restarts that. Room is
    kept for those who have queued, in order. One lease, of ``RATE_OWNER``, stands for all the
    entries, which end with it.
    """

    name: str
    owner: str
    place: str  # Its id in the queue.
    count: int
    window: float
    grace: float  # 0 only queues, for someone who will come with that place and has not just come.
    patience: float  # It queues if there is room this soon, and otherwise leaves the queue.
    nap: float  # It will ask again this soon at the latest.
    description: Description


Operation = (
    (Acquire | CheckIn | Release | Renew | Confirm | Transfer | Report | RaiseToken | Evict)
    | (IsHeld | ListNames | ListHolders | ListWaiters)
    | (Claim | Start | Mark | ReadMark | Admit)
)
