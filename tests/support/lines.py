import gc
import sys
from contextlib import contextmanager


@contextmanager
def following_lines(trace):
    """Trace this thread, with no garbage collection to mix in the finalizers of earlier locks."""
    gc.disable()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)
        gc.enable()
