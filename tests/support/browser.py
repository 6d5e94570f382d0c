"""Headless Chromium, driven by Playwright from a thread of its own.

Playwright's sync API keeps an event loop running in its thread. In a test's thread that would
break the ORM, `asyncio.run` and the lock's idea of its owner, so tests get stand-ins that pass
each call to the browser's thread. Use them as Playwright's own objects, with the `expect` below.
"""

import inspect
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from playwright import sync_api

from tests.support.servers import find_program
from tests.support.waiting import PATIENCE

# The headless shell needs half the CPU time of the whole browser.
PROGRAMS = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

_thread = ThreadPoolExecutor(1, "browser")


class StandIn:
    def __init__(self, original):
        self._original = original

    def __getattr__(self, name):
        return _call(getattr, self, name)

    def __call__(self, *args, **kwargs):
        return _call(self._original, *args, **kwargs)

    def __enter__(self):
        return _call(self._original.__enter__)

    def __exit__(self, *exc_info):
        return _call(self._original.__exit__, *exc_info)


def _call(function, *args, **kwargs):
    kwargs = {name: _unwrap(value) for name, value in kwargs.items()}
    return _wrap(_thread.submit(function, *map(_unwrap, args), **kwargs).result())


def _wrap(value):
    if isinstance(value, list):
        return [_wrap(item) for item in value]
    is_bound = inspect.ismethod(value) or type(value).__module__.startswith("playwright.")
    return StandIn(value) if is_bound else value


def _unwrap(value):
    return value._original if isinstance(value, StandIn) else value


sync_api.expect.set_options(timeout=PATIENCE * 1000)
expect = StandIn(sync_api.expect)


@contextmanager
def chromium():
    """A Playwright `Browser`. Open pages as `with browser.new_page(base_url=...) as page`."""
    program = find_program(*PROGRAMS)
    with ExitStack() as stack:
        playwright = stack.enter_context(_call(sync_api.sync_playwright))
        yield stack.enter_context(playwright.chromium.launch(executable_path=program, args=FLAGS))
