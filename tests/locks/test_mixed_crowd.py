"""Sync and async readers and writers in real processes, with holders killed at random."""

import asyncio
import os
import random
import time

import pytest

from django_distlock import distlock, held_locks
from tests.support.holders import TTL
from tests.support.waiting import wait_until


def note(path, *words):
    with open(path, "a") as journal:  # One appended line is one atomic write.
        journal.write(" ".join(map(str, words)) + "\n")


def work_in_thread(path, seed):
    choices = random.Random(seed)
    while True:
        shared = choices.random() < 0.7
        with distlock("doc", shared=shared, ttl=TTL, wait=None) as lease:
            note(path, "in", os.getpid(), lease.token, shared)
            time.sleep(0.005)
            note(path, "out", os.getpid(), lease.token, shared)


def work_in_tasks(path, seed):
    choices = random.Random(seed)

    async def work():
        while True:
            shared = choices.random() < 0.7
            async with distlock("doc", shared=shared, ttl=TTL, wait=None) as lease:
                note(path, "in", os.getpid(), lease.token, shared)
                await asyncio.sleep(0.005)
                note(path, "out", os.getpid(), lease.token, shared)

    async def main():
        await asyncio.gather(work(), work(), work())

    asyncio.run(main())


@pytest.mark.slow
def test_no_forbidden_overlap(spawn, tmp_path):
    path, programs = tmp_path / "journal", [work_in_thread, work_in_tasks]
    path.touch()
    children = {}

    def add_child(seed):
        child = spawn(programs[seed % 2], path, seed)
        children[child.pid] = child

    def wait_for_progress():
        goal = path.read_text().count("\n") + 300
        wait_until(lambda: path.read_text().count("\n") > goal)

    for seed in range(6):
        add_child(seed)
    for seed in range(6, 10):
        wait_for_progress()
        holder = wait_until(lambda: [held for held in held_locks() if held.pid in children])[0]
        children.pop(holder.pid).kill()
        add_child(seed)
    wait_for_progress()
    for child in children.values():
        child.kill()

    entries = [line.split() for line in path.read_text().splitlines()]
    last_line = {pid: number for number, (_, pid, _, _) in enumerate(entries)}
    inside, most_readers = {}, 0
    for number, (event, pid, token, shared) in enumerate(entries):
        inside = {key: held for key, held in inside.items() if last_line[held[0]] >= number}
        if event == "out":
            del inside[token]
            continue
        inside[token] = (pid, shared)
        assert len(inside) == 1 or {kind for _, kind in inside.values()} == {"True"}
        most_readers = max(most_readers, len(inside))
    assert most_readers > 1
