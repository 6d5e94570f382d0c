"""Distributed locks for Django that hold until the commit and are fenced in the database."""

from django_distlock._lock import Holder, Lease, Lock, distlock, force_release, held_locks
from django_distlock.exceptions import LockBusy, LockDeadlock, LockError, LockLost, LockUnavailable

__all__ = [
    "Holder",
    "Lease",
    "Lock",
    "LockBusy",
    "LockDeadlock",
    "LockError",
    "LockLost",
    "LockUnavailable",
    "distlock",
    "force_release",
    "held_locks",
]
