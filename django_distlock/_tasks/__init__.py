"""What makes calls of a task twins, and keeps them apart, whatever the task queue.

The task queues' adapters reach the lock, the process and the store only through this package.
"""

from typing import TypeVar

from django_distlock._core.lease import Lease
from django_distlock._leases.inspection import evict, holders_of, waiters_of
from django_distlock._leases.process import this_process
from django_distlock._stores.records import Holder

__all__ = ["Holder", "Lease", "evict", "holders_of", "per_process", "waiters_of"]

T = TypeVar("T")


def per_process(kind: type[T]) -> T:
    """This process's one ``kind()``. The first call also imports the store and its driver."""
    return this_process().part(kind)
