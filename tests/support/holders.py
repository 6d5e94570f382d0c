"""Small programs for child processes, and checks on what Redis holds."""

import time

from django_distlock import LockBusy, distlock, held_locks
from django_distlock._leases.service import current_service
from tests.support.processes import hear, tell
from tests.support.waiting import wait_until

TTL = 1.5
"""A lease short enough to outwait, and long enough to be renewed on a loaded machine."""

HOUR = 3600  # A lease that no test can outwait.


def hold(*names, **options):
    """Tell the tokens once inside, leave when told, and return the time of entry."""
    with distlock(*names, **options) as lease:
        entered = time.monotonic()
        tell(lease.tokens)
        hear()
    return entered


def subscribe():
    """A process's first wait starts its subscription. Later ones get direct hand-offs."""
    listener = current_service().waiting_room.listener
    listener.start()
    wait_until(lambda: listener.listening)


def hold_once_subscribed(*names, **options):
    subscribe()
    return hold(*names, **options)


def pass_through(*names, **options):
    """Enter and leave at once. Returns the first name's token and the time of entry."""
    with distlock(*names, **{"wait": None} | options) as lease:
        return lease.tokens[names[0]], time.monotonic()


def wait_for_waiters(name, count):
    wait_until(lambda: {held.waiters for held in held_locks(name) if held.name == name} == {count})


def is_free(*names, **options):
    """Whether an independent caller gets the lock at once."""
    try:
        distlock(*names, wait=0, **options).acquire().release()
    except LockBusy:
        return False
    return True


def leftovers(server):
    """Every key but the buckets' last tokens, which are meant to stay."""
    if not hasattr(server, "client"):
        return server.leftovers()
    return [key for key in server.client.scan_iter() if not key.endswith("}:token")]
