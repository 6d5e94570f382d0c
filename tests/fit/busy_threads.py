"""Gives each background thread its first work, and prints what any of them imported.

It is a program of its own, as the tests' processes have imported everything already.
"""

import asyncio
import json
import sys
import threading

import django
from django.conf import settings

from django_distlock import distlock, force_release, held_locks, signals
from tests.support.imports import watch_background_imports
from tests.support.waiting import wait_until


async def hand_over():
    async def take():
        async with distlock("shared", wait=None):
            await asyncio.sleep(0.1)

    await asyncio.gather(take(), take())


def hold_long_and_lose():
    lost = threading.Event()
    signals.lock_lost.connect(lambda **kwargs: lost.set(), weak=False)
    lease = distlock("long", ttl=6).acquire()
    wait_until(lambda: held_locks()[0].stack, interval=0.1)
    force_release("long")
    wait_until(lost.is_set)
    assert lease.lost


if __name__ == "__main__":
    settings.configure(INSTALLED_APPS=["django_distlock"], **json.loads(sys.argv[1]))
    django.setup()
    imported = []
    watch_background_imports(imported.append)
    asyncio.run(hand_over())  # First, so that it is not this thread that connects.
    hold_long_and_lose()
    print(imported)
