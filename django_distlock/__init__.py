"""Redis locks for Django that hold until the commit and are fenced in the database."""

from django_distlock.api import distlock, force_release
from django_distlock.exceptions import LockBusy, LockError, LockLost, LockUnavailable
from django_distlock.lease import Lease
from django_distlock.store.inspection import held_locks

__all__ = [
    "Lease",
    "LockBusy",
    "LockError",
    "LockLost",
    "LockUnavailable",
    "distlock",
    "force_release",
    "held_locks",
]
