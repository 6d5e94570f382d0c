"""What a unique task keeps in the store: a claim while queued, a lease while it runs, a marker."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from django_distlock._leases.acquiring import Refused, acquire
from django_distlock._leases.grant import Grant, Terms
from django_distlock._leases.io import BLOCKING, finish
from django_distlock._leases.process import this_process
from django_distlock._stores.base import Replies, unwrap
from django_distlock._stores.operations import (
    CLAIM_SUFFIX,
    Claim,
    Evict,
    ListHolders,
    Mark,
    MessageState,
    Operation,
    ReadMark,
    Release,
    Start,
    Transfer,
)
from django_distlock._stores.records import Description
from django_distlock.exceptions import LockUnavailable
from django_distlock.signals import logger

_SENDING = "sending:"
_QUEUED = "queued:"


class Twin(NamedTuple):
    state: Literal["sending", "queued", "running", "cooling"]
    task_id: str
    owner: str


class NotStarted(Exception):
    def __init__(self, reason: Literal["busy", "finishing", "finished"]) -> None:
        super().__init__(reason)
        self.reason = reason


class Message:
    """One message of a unique task, whose run is the lock ``name``.

    ``identity`` is the same for each copy of it. So is ``marker``, which may say more, to tell
    it from a later call that is given the same id.
    """

    def __init__(self, name: str, identity: str, marker: str = "") -> None:
        self.name = name
        self.identity = identity
        self.claim_name = name + CLAIM_SUFFIX
        self.queued_owner = _QUEUED + identity
        self._sending_owner = _SENDING + identity
        self._marker = marker or identity

    def claim(self, sender: Description, life: float, *, yield_to_run: bool) -> Twin | None:
        """Take the claim for the time that sending takes, or return the twin that has it."""
        (rival,) = ask(Claim(self.name, self._sending_owner, life, sender, yield_to_run))
        if not rival:
            return None
        twin = Twin(rival.state, rival.holder.task_id, rival.owner)
        if rival.owner.startswith(_SENDING):
            return twin._replace(state="sending")
        return twin._replace(state="cooling") if rival.holder.cooldown else twin

    def confirmation(self, holder: Description, life: float, identity: str = "") -> Transfer:
        """The message is with the broker, which may only now have given it an ``identity``."""
        owner = _QUEUED + identity if identity else self.queued_owner
        return Transfer(self.claim_name, self._sending_owner, owner, life, holder)

    def drop_claim(self, twin: Twin | None = None) -> None:
        owners = [twin.owner] if twin else [self._sending_owner, self.queued_owner]
        ask(*(Release(self.claim_name, owner) for owner in owners))

    def evict_claim(self) -> None:
        """Drop the claim that may be this message's, where its sender did not know its id.

        A twin may lose its claim so, which costs an extra run at worst.
        """
        (holders,) = ask(ListHolders([self.claim_name]))
        for held in holders:
            if not self.identity or held.task_id in ("", self.identity):
                ask(Evict(self.claim_name, [held.token]))

    def start(self, terms: Terms, claim_life: float) -> Grant:
        """Turn the claim into the run's lease, or raise ``NotStarted``."""

        def start(owner: str) -> Start:
            run = (self.name, owner, terms.first_lease, terms.description)
            return Start(*run, self._marker, self._sending_owner, self.queued_owner, claim_life)

        try:
            return finish(acquire(BLOCKING, this_process(), self.name, terms, instead=start))
        except Refused as refusal:
            raise NotStarted(refusal.reply.reason) from None

    def mark(self, state: MessageState, life: float) -> None:
        ask(Mark(self.name, self._marker, state, life))

    def has_run(self) -> bool:
        return ask(ReadMark(self.name, self._marker)) == ["finished"]


def attempt(*operations: Operation) -> Replies:
    """The replies, any of which may be a ``LockUnavailable``."""
    return finish(BLOCKING.execute(this_process().client, operations)) if operations else []


def ask(*operations: Operation) -> list[Any]:
    return [unwrap(reply) for reply in attempt(*operations)]


@contextmanager
def tolerating_outage(name: str) -> Iterator[None]:
    """For steps whose failure can cost an extra run or a delay, but no overlap and no call."""
    try:
        yield
    except LockUnavailable as error:
        logger.warning("The state of %r could not be updated. %s", name, error)
