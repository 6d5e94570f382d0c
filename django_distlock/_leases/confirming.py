"""Asking the store, between renewals, whether leases still stand."""

from collections.abc import Sequence

from django_distlock._leases.grant import Grant
from django_distlock._leases.io import BLOCKING, finish
from django_distlock._stores.base import Chore
from django_distlock._stores.operations import Confirm, RaiseToken
from django_distlock.exceptions import LockUnavailable

# A COMMIT that waits for the store keeps its row locks meanwhile.
_PATIENCE = 0.5


def confirm(grants: Sequence[Grant], meanwhile: Chore | None = None) -> None:
    """Mark those that are lost. If the store is silent, their deadlines decide.

    ``meanwhile`` may be called while the store is being asked.
    """
    for client in {grant.client for grant in grants}:
        held = [grant for grant in grants if grant.client is client and not grant.lost]
        if not held:
            continue
        left = min(grant.deadline for grant in held) - client.clock.now()
        question = Confirm([(grant.name, grant.owner) for grant in held])
        patience = max(0.001, min(_PATIENCE, left / 4))
        (reply,) = finish(BLOCKING.execute(client, [question], patience, meanwhile))
        meanwhile = None
        if not isinstance(reply, LockUnavailable):
            for grant, stands in zip(held, reply, strict=True):
                if stands is False:
                    grant.mark_lost()


def raise_token(grant: Grant, above: int) -> bool:
    """Give the grant a higher token, if the store agrees that it still holds the lock."""
    request = RaiseToken(grant.name, grant.owner, above)
    if not grant.lost and (token := finish(BLOCKING.ask(grant.client, request))):
        grant.token = token
        return True
    grant.mark_lost()
    return False
