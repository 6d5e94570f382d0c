"""What a unique task keeps in the store: a claim while queued, a lease while it runs, a marker."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from django_distlock._leases.service import ask
from django_distlock._stores import operations as op
from django_distlock._stores.records import Description, Holder
from django_distlock._tasks.store import mark, marks

_SENDING = "sending:"
_QUEUED = "queued:"


class Twin(NamedTuple):
    state: Literal["sending", "queued", "running", "cooling"]
    owner: str
    holder: Holder

    @property
    def task_id(self) -> str:
        return self.holder.task_id

    def is_overdue(self, patience: float) -> bool:
        """Whether it is queued, and nobody has sent it or held its message for this long."""
        return self.state == "queued" and self.holder.ttl - self.holder.expires_in >= patience


class Message:
    """One message of a unique task, whose run is the lock ``name``.

    ``identity`` is the same for each copy of it. So is the time that it was ``sent``, if known,
    which tells it from a later call that is given the same id.
    """

    def __init__(self, name: str, identity: str, sent: str = "") -> None:
        self.name = name
        self.identity = identity
        self._claim_name = name + op.CLAIM_SUFFIX
        self._queued_owner = _QUEUED + identity
        self._sending_owner = _SENDING + identity
        self._marker = f"{identity}:{sent}" if sent else identity

    def claim(self, sender: Description, life: float, *, yield_to_run: bool) -> Twin | None:
        """Take the claim for the time that sending takes, or return the twin that has it."""
        (rival,) = ask(op.Claim(self.name, self._sending_owner, life, sender, yield_to_run))
        if not rival:
            return None
        twin = Twin(*rival)
        if rival.owner.startswith(_SENDING):
            return twin._replace(state="sending")
        return twin._replace(state="cooling") if rival.holder.cooldown else twin

    def confirmation(self, holder: Description, life: float, identity: str = "") -> op.Transfer:
        """The message is with the broker, which may only now have given it an ``identity``."""
        owner = _QUEUED + identity if identity else self._queued_owner
        return op.Transfer(self._claim_name, self._sending_owner, owner, life, holder)

    def restart(self, holder: Description, life: float, twin: Twin | None = None) -> op.Transfer:
        """Of a twin's claim, or else of this one while it is being sent."""
        owner = twin.owner if twin else self._sending_owner
        return op.Transfer(self._claim_name, owner, owner, life, holder)

    def claim_again(self, holder: Description, life: float) -> None:
        """For a message that has given up its claim for a run, and must wait after all."""
        ask(op.Claim(self.name, self._queued_owner, life, holder, False))

    def drop_claim(self, twin: Twin | None = None) -> None:
        ask(*self.releases(twin))

    def releases(self, twin: Twin | None = None) -> list[op.Release]:
        owners = [twin.owner] if twin else [self._sending_owner, self._queued_owner]
        return [op.Release(self._claim_name, owner) for owner in owners]

    def evict_claim(self) -> None:
        """Drop the claim that may be this message's, where its sender did not know its id.

        A twin may lose its claim so, which costs an extra run at worst.
        """
        (holders,) = ask(op.ListHolders([self._claim_name]))
        for held in holders:
            if not self.identity or held.task_id in ("", self.identity):
                ask(op.Evict(self._claim_name, [held.token]))

    def start(self, lease: float, holder: Description, claim_life: float, owner: str) -> op.Start:
        """What turns the claim into the run's lease."""
        claim = (self._sending_owner, self._queued_owner, claim_life)
        return op.Start(self.name, owner, lease, holder, self._marker, *claim)

    def mark(self, state: op.MessageState, life: float) -> None:
        mark([self.name], self._marker, state, life)

    def has_run(self) -> bool:
        return marks([self.name], self._marker) == ["finished"]


def drop_claims(messages: Iterable[Message]) -> None:
    ask(*(release for message in messages for release in message.releases()))
