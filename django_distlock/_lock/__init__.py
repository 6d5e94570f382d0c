"""``distlock`` itself, and what adapters may know of it.

They use this facade, and the modules that only work out names and options: ``names``,
``name_templates``, ``options``, ``rows`` and ``scopes``.
"""

from django_distlock._leases.inspection import evict, held_locks, held_names, holders_of, waiters_of
from django_distlock._lock.api import distlock, force_release
from django_distlock._lock.holds import fenced_since, is_held_here
from django_distlock._lock.lease import Lease, confirm
from django_distlock._lock.lock import AdapterLock, Lock
from django_distlock._lock.transactions.hooks import install as watch_connections
from django_distlock._lock.transactions.progress import Progress, progress
from django_distlock._stores.operations import CLAIM_SUFFIX
from django_distlock._stores.records import Caller, Holder, QueuedCaller

__all__ = [
    "CLAIM_SUFFIX", "AdapterLock", "Caller", "Holder", "Lease", "Lock", "Progress", "QueuedCaller",
    "confirm", "distlock", "evict", "fenced_since", "force_release", "held_locks", "held_names",
    "holders_of", "is_held_here", "progress", "waiters_of", "watch_connections",
]  # fmt: skip
