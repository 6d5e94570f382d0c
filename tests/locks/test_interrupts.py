"""KeyboardInterrupt and Celery's soft time limit can strike between any two lines."""

import gc
import itertools
import linecache
import threading
import warnings
from pathlib import Path
from unittest.mock import patch

import pytest
from celery.exceptions import SoftTimeLimitExceeded

import django_distlock
from django_distlock import distlock, held_locks
from django_distlock._leases.io import BLOCKING
from tests.support.holders import HOUR, TTL, is_free
from tests.support.lines import following_lines
from tests.support.waiting import wait_until

PACKAGE = str(Path(django_distlock.__file__).parent)


def interrupted_at(step, function, error):
    """Raise at the package's nth line. False once the function has fewer lines than that."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(PACKAGE) or frame.f_code.co_name == "__del__":
            return None
        # The interpreter delivers no signal between the body of a `with` and its exit.
        leaving = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
        if event == "line" and not leaving.startswith("with ") and next(lines) == step:
            raise error
        return trace

    try:
        with following_lines(trace):
            function()
    except error:
        return True
    return False


def block(name):
    with distlock(name, ttl=TTL):
        pass


@distlock("{name}", ttl=TTL)
def decorated(name):
    pass


def by_hand(name):
    distlock(name, ttl=TTL).acquire().release()


def after_waiting(name):
    done = threading.Event()

    def hold_until_someone_waits():
        lease = distlock(name, ttl=TTL).acquire()
        held.set()
        wait_until(lambda: done.is_set() or held_locks(name)[0].waiters, interval=0.001)
        lease.release()

    held = threading.Event()
    holder = threading.Thread(target=hold_until_someone_waits)
    holder.start()
    held.wait()
    try:
        block(name)
    finally:
        done.set()
        holder.join()


def interrupt_everywhere(use, error):
    warnings.simplefilter("ignore", ResourceWarning)
    use("warm-up")
    steps = 0
    while interrupted_at(steps, lambda: use(f"<{steps}>"), error):  # noqa: B023
        steps += 1
    gc.collect()
    wait_until(lambda: not held_locks())
    return steps, is_free("afterwards")


@pytest.mark.parametrize(
    ("use", "error"),
    [
        (block, KeyboardInterrupt),
        (decorated, SoftTimeLimitExceeded),
        (by_hand, KeyboardInterrupt),
        (after_waiting, KeyboardInterrupt),
    ],
)
@pytest.mark.slow
def test_nothing_is_renewed_for_ever(spawn, use, error):
    steps, still_works = spawn(interrupt_everywhere, use, error).result(timeout=120)
    assert steps > 100
    assert still_works


def test_an_interrupted_release_goes_through_all_the_same():
    lease = distlock("report", ttl=HOUR).acquire()
    interrupt = patch.object(BLOCKING, "execute", side_effect=KeyboardInterrupt)
    with interrupt, pytest.raises(KeyboardInterrupt):
        lease.release()
    wait_until(lambda: is_free("report"))
