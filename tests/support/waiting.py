import time

PATIENCE = 30
"""Seconds before a test gives up on an event. It bounds a hang; it measures nothing."""


def wait_until(condition, timeout=PATIENCE, interval=0.01):
    """Poll until `condition()` is truthy, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after {timeout} s")
        time.sleep(interval)
    return value
