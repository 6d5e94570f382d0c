"""What many waiters and many held locks cost.

python -m benchmarks.scale
"""

import asyncio
import gc
import threading
import time
import tracemalloc

from benchmarks.harness import medians, print_table, private_redis
from django_distlock import distlock
from tests.support.processes import Child, hear, tell
from tests.support.waiting import wait_until

HAND_OFFS = 3000
LEASE = 6


async def hand_off_among(waiters):
    """Seconds per hand-off while the queue stays at its length: each task queues again."""
    times = []

    async def take_turns():
        while len(times) < 2 * waiters + HAND_OFFS:
            async with distlock("bench", wait=None):
                times.append(time.perf_counter())

    await asyncio.gather(*(take_turns() for _ in range(waiters + 1)))
    return (times[2 * waiters + HAND_OFFS - 1] - times[2 * waiters]) / HAND_OFFS


def many_waiters(server):
    def measure(waiters):
        server.client.config_resetstat()
        cost = asyncio.run(hand_off_among(waiters))
        stats = server.client.info("commandstats")
        in_redis = sum(stats[name]["usec"] for name in stats if name.startswith("cmdstat_eval"))
        return {"cost": cost * 1e6, "in redis": in_redis / (3 * waiters + HAND_OFFS)}

    results = medians(measure, [10, 1000], rounds=5)
    print_table(
        "One name, with asyncio tasks that queue again after each turn",
        ["waiters", "microseconds per hand-off", "of which in Redis", "ratio"],
        [
            [
                f"{waiters:,}",
                f"{figures['cost']:.0f}",
                f"{figures['in redis']:.0f}",
                f"{figures['cost'] / results[10]['cost']:.2f}x",
            ]
            for waiters, figures in results.items()
        ],
    )


def hold(count):
    distlock("warm-up").acquire().release()
    tracemalloc.start()
    leases = [distlock(f"order:{number}", ttl=LEASE).acquire() for number in range(count)]
    gc.collect()
    size = tracemalloc.get_traced_memory()[0] / count
    tracemalloc.stop()
    tell(size)
    hear()
    threads, kept = threading.active_count() - 1, [lease for lease in leases if not lease.lost]
    for lease in kept:
        lease.release()
    return threads, count - len(kept)


def many_locks(server):
    rows = []
    for count in (1000, 10_000):
        server.client.flushall()
        connections_before = len(server.client.client_list())
        holder = Child(hold, count)
        size = holder.hear()
        server.client.config_resetstat()
        time.sleep(2 * LEASE)
        stats = server.client.info("commandstats")
        renewals, calls = (stats[f"cmdstat_{name}"]["calls"] for name in ("pexpireat", "evalsha"))
        connections = len(server.client.client_list()) - connections_before
        holder.tell()
        threads, lost = holder.result()
        holder.kill()
        wait_until(lambda: len(server.client.client_list()) <= connections_before)  # noqa: B023
        figures = (count, threads, connections, size, renewals / calls, lost)
        rows.append([f"{figure:,.0f}" for figure in figures])
    print_table(
        f"Locks held by one process for two leases of {LEASE} s",
        ["locks", "threads", "connections", "bytes each", "renewals per script", "lost"],
        rows,
    )


def main():
    with private_redis() as server:
        many_waiters(server)
        many_locks(server)


if __name__ == "__main__":
    main()
