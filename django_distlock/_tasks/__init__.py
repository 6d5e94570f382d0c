"""What makes calls of a task twins, and keeps them apart, whatever the task queue."""

from typing import TypeVar

from django_distlock._leases.service import current_service
from django_distlock._support.runtime import runtime

T = TypeVar("T")


def per_process(kind: type[T]) -> T:
    """This process's one ``kind()``. The first call also imports the store and its driver."""
    current_service()
    return runtime().part(kind)
