"""Distributed locks for Django that hold until the commit and are fenced in the database."""

from django_distlock._core.api import distlock, force_release
from django_distlock._core.lease import Lease
from django_distlock._leases.inspection import held_locks
from django_distlock.exceptions import LockBusy, LockDeadlock, LockError, LockLost, LockUnavailable

__all__ = [
    "Lease",
    "LockBusy",
    "LockDeadlock",
    "LockError",
    "LockLost",
    "LockUnavailable",
    "distlock",
    "force_release",
    "held_locks",
]
