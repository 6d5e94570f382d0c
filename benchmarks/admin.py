"""The admin's pages beside a million unrelated keys, and with 10,000 held locks.

python -m benchmarks.admin
"""

import json
import os
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial

import django
from django.contrib.auth import get_user_model
from django.test import Client, override_settings

from django_distlock import distlock
from django_distlock._leases.io import BLOCKING, finish
from django_distlock._leases.service import current_service
from django_distlock._stores.operations import Report
from tests.support.databases import create_tables
from tests.support.servers import RedisServer

LIST = "/admin/django_distlock/heldlock/"
ROUNDS = 11

# Held locks, unrelated keys, and frames in each holder's stack. The first is the baseline.
SITUATIONS = [(100, 0, 0), (100, 1_000_000, 0), (10_000, 0, 0), (10_000, 0, 40)]
FRAME = ["django/core/handlers/base.py", 197, "BaseHandler._get_response"]


def populate(server, locks, keys, frames):
    script = "for n = ARGV[1], ARGV[1] + 9999 do redis.call('SET', 'page:' .. n, n) end"
    for first in range(0, keys, 10_000):
        server.client.eval(script, 0, first)
    with override_settings(CACHES=server.caches()):
        stack = json.dumps([FRAME] * frames)
        for number in range(locks):
            handle = distlock(f"order:{number}", ttl=600).acquire().detach()  # Left to run out.
            if frames:
                report = Report(*handle["leases"][0], "null", stack)
                finish(BLOCKING.ask(current_service().client, report))


def pages(client):
    from django_distlock.admin._keys import key_of  # Only once Django is set up.

    return {
        "list": partial(client.get, LIST),
        "refresh": partial(client.get, LIST, headers={"Distlock-Refresh": "1"}),
        "search": partial(client.get, LIST, {"q": "order:9"}),
        "detail": partial(client.get, f"{LIST}{key_of('order:9')}/change/"),
    }


def measure(servers, client):
    """Median seconds by page and situation. They take turns, so a busy machine slows all alike."""
    times = defaultdict(list)
    for _ in range(ROUNDS):
        for situation, server in servers.items():
            with override_settings(CACHES=server.caches()):
                distlock("order:9").locked()  # Connects.
                for page, fetch in pages(client).items():
                    began = time.perf_counter()
                    response = fetch()
                    times[page, situation].append(time.perf_counter() - began)
                    assert b'class="distlock-kind ' in response.content, "no lock was shown"
    return {key: statistics.median(values) for key, values in times.items()}


def main():
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.project.settings"
    django.setup()
    create_tables()
    client = Client()
    client.force_login(get_user_model().objects.create_superuser("operator"))
    with ExitStack() as stack:
        servers = {situation: stack.enter_context(RedisServer()) for situation in SITUATIONS}
        for situation, server in servers.items():
            populate(server, *situation)
        medians = measure(servers, client)

    print(f"Median of {ROUNDS} requests, and its ratio to the first row")
    print(f"{'locks':>7}{'other keys':>12}{'frames':>8}", end="")
    print("".join(f"{page:>19}" for page in pages(client)))
    for situation in SITUATIONS:
        cells = [
            f"{medians[page, situation] * 1000:9.1f} ms"
            f"{medians[page, situation] / medians[page, SITUATIONS[0]]:6.2f}x"
            for page in pages(client)
        ]
        print(f"{situation[0]:7,}{situation[1]:12,}{situation[2]:8}" + "".join(cells))


if __name__ == "__main__":
    main()
