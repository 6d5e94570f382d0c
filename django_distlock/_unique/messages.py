"""What a unique task keeps in the store: a claim while queued, a lease while it runs, a marker."""

from dataclasses import dataclass
from typing import Any, Literal

from django_distlock._leases.acquiring import Refused, acquire
from django_distlock._leases.grant import Grant, Terms
from django_distlock._leases.io import BLOCKING, IO, finish
from django_distlock._leases.process import this_process
from django_distlock._stores.base import unwrap
from django_distlock._stores.operations import (
    CLAIM_SUFFIX,
    Claim,
    Mark,
    Operation,
    Release,
    Start,
    Transfer,
)
from django_distlock._stores.records import Description

_SENDING = "sending:"
_QUEUED = "queued:"
_LONGEST_CALL = 200


def shortened(call: str) -> str:
    return call if len(call) <= _LONGEST_CALL else call[: _LONGEST_CALL - 1] + "…"


@dataclass(frozen=True)
class Twin:
    state: Literal["sending", "queued", "running"]
    task_id: str
    owner: str


class NotStarted(Exception):
    def __init__(self, reason: Literal["busy", "finishing", "finished"], running_id: str | None):
        super().__init__(reason, running_id)
        self.reason = reason
        self.running_id = running_id


class Message:
    """One message of a unique task. ``identity`` is the same for each copy of it."""

    def __init__(self, name: str, identity: str) -> None:
        self.name = name
        self._process = this_process()
        self._identity = identity
        self._claim = name + CLAIM_SUFFIX
        self._sending, self._queued = _SENDING + identity, _QUEUED + identity

    def claim(self, sender: Description, life: float, *, yield_to_run: bool) -> Twin | None:
        """Take the claim for the time that sending takes, or return the twin that has it."""
        rival = self._execute(Claim(self.name, self._sending, life, sender, yield_to_run))
        if not rival:
            return None
        is_sending = rival.owner.startswith(_SENDING)
        return Twin("sending" if is_sending else rival.state, rival.holder.task_id, rival.owner)

    def confirm_claim(self, sender: Description, life: float) -> None:
        """The message is with the broker. If a worker has it already, there is no claim left."""
        self._execute(Transfer(self._claim, self._sending, self._queued, life, sender))

    def drop_claim(self, twin: Twin | None = None) -> None:
        owners = [twin.owner] if twin else [self._sending, self._queued]
        self._execute(*(Release(self._claim, owner) for owner in owners))

    async def start(self, io: IO, terms: Terms, claim_life: float) -> Grant:
        """Take the run's lease, or raise ``NotStarted``."""

        def start(owner: str) -> Start:
            run = (self.name, owner, terms.first_lease, terms.description)
            return Start(*run, self._identity, self._sending, self._queued, claim_life)

        try:
            return await acquire(io, self._process, self.name, terms, instead=start)
        except Refused as refusal:
            reason, running = refusal.reply
            raise NotStarted(reason, running.task_id if running else None) from None

    def mark(self, state: Literal["finishing", "finished"], life: float) -> None:
        self._execute(Mark(self.name, self._identity, state, life))

    def _execute(self, *operations: Operation) -> Any:
        replies = finish(BLOCKING.execute(self._process.client, operations))
        return [unwrap(reply) for reply in replies][-1]
