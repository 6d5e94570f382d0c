"""A claim's life: a sender takes and confirms it, and the worker with its message keeps it."""

import json
import os
import time
from collections.abc import Callable
from math import inf
from threading import current_thread
from typing import TypeVar

from django_distlock._leases.renewer import KeptLease
from django_distlock._leases.service import ask, current_service
from django_distlock._stores.records import Description, describe
from django_distlock._tasks.messages import Message, Twin
from django_distlock._tasks.policy import Details, Policy
from django_distlock._tasks.runs import is_inside_run
from django_distlock._tasks.store import tolerating_outage

R = TypeVar("R")

# A claim is this short until its message is published, in case the sender dies in between.
_SENDING_LIFE = 5.0


class Sender:
    def __init__(self, policy: Policy, message: Message, task_id: str) -> None:
        self.name = message.name
        self._policy = policy
        self._message = message
        self._holder = claimant(policy.task_name, task_id=task_id)

    def find_twin(
        self, is_void: Callable[[Twin], bool], *, is_run_enough: bool = True
    ) -> Twin | None:
        """Return a twin that the caller can rely on, or else take the claim.

        ``is_void`` says that a twin will give no result, as when it has been revoked.
        """
        message, pause = self._message, 0.001
        # A run that sends itself again wants another run, not its own result.
        yield_to_run = (
            is_run_enough and self._policy.run_stands_for_twins and not is_inside_run(message.name)
        )
        while twin := message.claim(self._holder, _SENDING_LIFE, yield_to_run=yield_to_run):
            if twin.state == "sending":  # Its publish may yet fail, and this call would be lost.
                time.sleep(pause)
                pause = min(2 * pause, 0.1)
            elif twin.task_id and not is_void(twin):  # A direct call has no result to share.
                return twin
            elif twin.state == "queued":
                message.drop_claim(twin)
            else:
                yield_to_run = False
        return None

    def claim_if_free(self) -> None:
        """For a message that is sent whatever its twins do."""
        with tolerating_outage(self.name):
            self._message.claim(self._holder, _SENDING_LIFE, yield_to_run=False)

    def publish(self, publish: Callable[[], R]) -> R:
        """The claim is kept for as long as the broker takes."""
        service, is_sending = current_service(), True
        restart = self._message.restart(self._holder, _SENDING_LIFE)
        due = service.client.clock.now() + _SENDING_LIFE / 3
        try:
            with tolerating_outage(self.name):
                service.renewer.keep(KeptLease(due, inf, restart, lambda: is_sending))
            return publish()
        except BaseException:
            self.give_up()
            raise
        finally:
            is_sending = False

    def give_up(self) -> None:
        with tolerating_outage(self.name):
            self._message.drop_claim()

    def confirm(self, life: float, details: Details, identity: str = "") -> None:
        """If a worker has started the call already, no claim is left, and this does nothing."""
        holder = claimant(self._policy.task_name, **details)
        with tolerating_outage(self.name):
            ask(self._message.confirmation(holder, life, identity))

    def vouch_for(self, twin: Twin, **more: str) -> None:
        """Its call is known to be on its way, so it is no longer overdue."""
        was = twin.holder
        holder = claimant(was.task_name, task_id=was.task_id, call=was.call, **more)
        with tolerating_outage(self.name):
            ask(self._message.restart(holder, was.expires_in, twin))


def keep_claim(
    policy: Policy, message: Message, details: Details, life: float, is_held: Callable[[], bool]
) -> None:
    """Cut the claim down to a lease, and renew it while ``is_held()``, for ``life`` at most.

    A broker may take an hour to deliver a dead worker's messages again, and their claims would
    swallow twins for all that time. This never waits for the store.
    """
    cut = message.confirmation(claimant(policy.task_name, **details), policy.lease)
    service = current_service()
    now = service.client.clock.now()
    with tolerating_outage(message.name):
        service.renewer.keep(KeptLease(now, now + life, cut, is_held))


def restore_claim(policy: Policy, message: Message, details: Details, life: float) -> None:
    """Undo ``keep_claim``, for a call that no longer depends on this worker.

    Another process may be keeping it, and has yet to hear. So this is repeated before any lease
    that it is about to write can end.
    """
    service = current_service()
    now = service.client.clock.now()
    whole = message.confirmation(claimant(policy.task_name, **details), life)
    with tolerating_outage(message.name):
        again = KeptLease(now + policy.lease / 2, now + life, whole, lambda: True)
        service.renewer.keep(again)
        ask(whole)


def claimant(task_name: str, **details: str) -> Description:
    """This thread, as the holder of a claim."""
    process = (os.getpid(), "task", current_thread().name)
    kind, constant = describe(*process, task_name, task_name, task_name=task_name)
    # Appended, so that the rest comes from the cache.
    varying = "".join([f',"{key}":{json.dumps(value)}' for key, value in details.items()])
    return Description(kind, f"{constant[:-1]}{varying}}}")
