"""The renewer keeps claims beside its leases. Real workers cannot be made to meet these races."""

import pytest

from django_distlock import distlock, held_locks
from django_distlock._tasks.claims import Sender, keep_claim, restore_claim
from django_distlock._tasks.messages import Message
from tests.support.waiting import wait_until
from tests.tasks.app import LEASE, plain

LIFE = 3600
DETAILS = {"task_id": "id"}


@pytest.fixture
def policy(redis):
    return plain._rules.policy


def claimed(policy, name):
    message = Message(name, "id:0:0")
    sender = Sender(policy, message, "id")
    sender.claim_if_free()
    sender.confirm(LIFE, DETAILS)
    return message


def lives():
    return [held.ttl for held in held_locks(":queued")]


def test_a_cut_that_lands_after_a_call_is_parked_is_undone(policy):
    message, seen = claimed(policy, "run"), []

    def is_held():
        seen.extend(lives())
        if is_first := len(seen) == 1:
            restore_claim(policy, message, DETAILS, LIFE)
        return is_first

    keep_claim(policy, message, DETAILS, LIFE, is_held)
    wait_until(lambda: len(seen) == 2 and max(lives()) > LEASE)
    assert seen == [LIFE, LEASE]


def test_more_claims_than_a_batch_are_kept_beside_a_lease(policy):
    messages = [claimed(policy, f"run {number}") for number in range(120)]
    with distlock("report"):
        for message in messages:
            keep_claim(policy, message, DETAILS, LIFE, lambda: messages)
        wait_until(lambda: lives() == 120 * [LEASE])
    messages.clear()
