"""What a unique task keeps in Redis: a claim while queued, a lease while running, then a marker."""

from dataclasses import dataclass
from typing import Any, Literal

from django_distlock.store import acquiring
from django_distlock.store.base import get_store
from django_distlock.store.grant import Grant, Terms
from django_distlock.store.io import BLOCKING, finish
from django_distlock.store.layout import CLAIM_SUFFIX, Place, encode_name
from django_distlock.store.link import unwrap
from django_distlock.store.records import parse_holder
from django_distlock.store.scripts import (
    CLAIM_TASK,
    MARK_TASK,
    RELEASE,
    START_TASK,
    TRANSFER,
    Call,
    Script,
    milliseconds,
)

_SENDING = b"sending:"
_QUEUED = b"queued:"


@dataclass(frozen=True)
class Twin:
    state: Literal["sending", "queued", "running"]
    task_id: str
    owner: bytes


class Message:
    """One message of a unique task. ``identity`` is the same for each copy of it."""

    def __init__(self, name: str, identity: str) -> None:
        self.name = name
        self._store = store = get_store()
        self._claim = store.place(name + CLAIM_SUFFIX)
        self._run = store.place(name)
        raw_identity = encode_name(identity)
        self._sending, self._queued = _SENDING + raw_identity, _QUEUED + raw_identity
        self._marker = store.layout.marker(self._run, raw_identity)

    def claim(self, holder: bytes, life: float, *, yield_to_run: bool) -> Twin | None:
        """Take the claim for the time that sending takes, or return the twin that has it."""
        arguments = [self._sending, milliseconds(life), holder, b"%d" % yield_to_run]
        reply = self._execute(self._call_on_both(CLAIM_TASK, arguments))
        if not reply:
            return None
        state, owner, record = reply
        task_id = parse_holder(self.name, record, now_ms=0).task_id
        return Twin("sending" if owner.startswith(_SENDING) else state.decode(), task_id, owner)

    def confirm_claim(self, holder: bytes, life: float) -> None:
        """The message is with the broker. If a worker has it already, there is no claim left."""
        arguments = (self._sending, self._queued, milliseconds(life), holder)
        self._execute(self._store.call(TRANSFER, self._claim, *arguments))

    def drop_claim(self, twin: Twin | None = None) -> None:
        owners = [twin.owner] if twin else [self._sending, self._queued]
        self._execute(*(self._store.call(RELEASE, self._claim, owner) for owner in owners))

    def start(self, terms: Terms, claim_life: float) -> Grant:
        """Take the run's lease, or raise ``NotStarted``."""

        def request(place: Place, owner: bytes) -> Call:
            run = [owner, milliseconds(terms.first_lease), terms.holder]
            claim = [self._sending, self._queued, milliseconds(claim_life)]
            return self._call_on_both(START_TASK, run + claim, self._marker)

        try:
            return finish(acquiring.take(BLOCKING, self._store, self.name, terms, request))
        except acquiring.Refused as refusal:
            reason, *record = refusal.reply
            running_id = parse_holder(self.name, record[0], now_ms=0).task_id if record else None
            raise NotStarted(reason.decode(), running_id) from None

    def mark(self, state: Literal["finishing", "finished"], life: float) -> None:
        arguments = [state.encode(), milliseconds(life)]
        bucket = self._run.bucket
        self._execute(self._store.call_many(MARK_TASK, bucket, [], arguments, [self._marker]))

    def _call_on_both(self, script: Script, arguments: list[bytes], *more_keys: bytes) -> Call:
        places = [self._claim, self._run]
        arguments = [place.raw_name for place in places] + arguments
        return self._store.call_many(script, self._run.bucket, places, arguments, more_keys)

    def _execute(self, *calls: Call) -> Any:
        return [unwrap(reply) for reply in finish(BLOCKING.execute(self._store, calls))][-1]


class NotStarted(Exception):
    def __init__(self, reason: Literal["busy", "finishing", "finished"], running_id: str | None):
        super().__init__(reason, running_id)
        self.reason = reason
        self.running_id = running_id
