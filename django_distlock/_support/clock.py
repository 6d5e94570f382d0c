"""The clock of leases and waits.

It is not ``time.monotonic``, which freezegun stops, and which on Linux stands still while the
machine is suspended and its leases run out.
"""

import time
from functools import partial
from itertools import count

_SOURCE = getattr(time, "CLOCK_BOOTTIME", getattr(time, "CLOCK_MONOTONIC", None))

# A partial, since freezegun replaces any module's reference to the function itself.
monotonic = partial(time.monotonic) if _SOURCE is None else partial(time.clock_gettime, _SOURCE)

# Puts this process's blocks, transactions and reads in order, with none of the ties of a clock.
next_moment = count(1).__next__
