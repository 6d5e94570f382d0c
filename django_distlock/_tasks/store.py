"""How this package asks the store."""

from typing import Any

from django_distlock._leases.io import BLOCKING, finish
from django_distlock._leases.process import this_process
from django_distlock._stores.base import unwrap
from django_distlock._stores.operations import Operation


def ask(*operations: Operation) -> list[Any]:
    """Their replies, in one round trip. Raises ``LockUnavailable``."""
    replies = finish(BLOCKING.execute(this_process().client, operations)) if operations else []
    return [unwrap(reply) for reply in replies]
