"""The sender's side: claim, publish, and confirm the claim."""

import json
import os
import time
from collections.abc import Callable
from threading import current_thread
from typing import TypeVar

from django_distlock._leases.actors import current_actor
from django_distlock._leases.holds import find_hold
from django_distlock._stores.records import Description, describe
from django_distlock._unique.messages import Message, Twin, ask, tolerating_outage
from django_distlock._unique.policy import Policy
from django_distlock.exceptions import LockError

R = TypeVar("R")

# A claim is this short until its message is published, in case the sender dies in between.
_SENDING_LIFE = 5.0


class DuplicateTask(LockError):
    """A twin is queued or running, and the task has ``on_duplicate="raise"``."""

    def __init__(self, task_name: str, task_id: str) -> None:
        super().__init__(task_name, task_id)
        self.task_name = task_name
        self.task_id = task_id

    def __str__(self) -> str:
        return f"{self.task_name} is already queued or running, as {self.task_id}."


def claimant(task_name: str, **details: str) -> Description:
    """This thread, as the holder of a claim."""
    process = (os.getpid(), "task", current_thread().name)
    kind, constant = describe(*process, task_name, task_name, task_name=task_name)
    # Appended, so that the rest comes from the cache.
    varying = "".join([f',"{key}":{json.dumps(value)}' for key, value in details.items()])
    return Description(kind, f"{constant[:-1]}{varying}}}")


class Sender:
    def __init__(self, policy: Policy, message: Message, task_id: str) -> None:
        self._policy = policy
        self._message = message
        self._holder = claimant(policy.task_name, task_id=task_id)

    def find_twin(self, is_void: Callable[[Twin], bool]) -> Twin | None:
        """Return a twin that the caller can rely on, or else take the claim.

        ``is_void`` says that a twin will give no result, as when it has been revoked.
        """
        message, pause = self._message, 0.001
        # A run that sends itself again wants another run, not its own result.
        is_own_run = find_hold(current_actor(), message.name)
        yield_to_run = self._policy.run_stands_for_twins and not is_own_run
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
        with tolerating_outage(self._message.name):
            self._message.claim(self._holder, _SENDING_LIFE, yield_to_run=False)

    def publish(self, publish: Callable[[], R]) -> R:
        try:
            return publish()
        except BaseException:
            with tolerating_outage(self._message.name):
                self._message.drop_claim()
            raise

    def confirm(self, life: float, task_id: str, call: str, identity: str = "") -> None:
        """If a worker has started the call already, no claim is left, and this does nothing."""
        holder = claimant(self._policy.task_name, task_id=task_id, call=call)
        with tolerating_outage(self._message.name):
            ask(self._message.confirmation(holder, life, identity))
