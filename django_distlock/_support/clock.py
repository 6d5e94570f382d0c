"""The clock of leases and waits.

It is not ``time.monotonic``, which freezegun stops, and which on Linux stands still while the
machine is suspended and its leases run out.
"""

import queue
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from math import inf
from typing import Any

_SOURCE = getattr(time, "CLOCK_BOOTTIME", getattr(time, "CLOCK_MONOTONIC", None))

# A partial, since freezegun replaces any module's reference to the function itself.
monotonic = partial(time.monotonic) if _SOURCE is None else partial(time.clock_gettime, _SOURCE)

# Puts this process's blocks, transactions and reads in order, with none of the ties of a clock.
next_moment = count(1).__next__


class Clock:
    """What a lease service is given, so that tests of timing can give it one that they step."""

    def __init__(self) -> None:
        self.now: Callable[[], float] = monotonic

    def receive(self, inbox: "queue.SimpleQueue[Any]", until: float) -> Any:
        """The next message, or None when that time has come."""
        try:
            return inbox.get(timeout=None if until == inf else max(0, until - self.now()))
        except queue.Empty:
            return None


REAL_TIME = Clock()
