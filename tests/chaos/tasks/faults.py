"""What goes wrong. A kill takes a whole worker: its main process and its pool, by SIGKILL."""

import time
from functools import partial

from tests.chaos.tasks.app import LEASE
from tests.support.waiting import wait_until

# A call arrives, is parked, is woken by the run before it, comes back, takes its lease and runs.
STEPS = ("parked", "waking", "woken", "came back", "leased", "started", "finished")


def kill_at(step, acks_late, site):
    worker = site.catch(step, acks_late)
    site.kill(worker)
    if site.choices.random() < 0.5:
        site.wipe()
    if site.choices.random() < 0.5:
        site.redeliver(worker)


def kill_any_worker(site):
    site.kill(site.choices.choice(list(site.workers)))
    site.redeliver_all()


def kill_every_worker_and_wipe(site):
    for worker in list(site.workers):
        site.kill(worker)
    site.wipe()
    site.redeliver_all()


def flush_the_locks(site):
    site.wipe()


def restart_the_locks_empty(site):
    site.wipe(restart=True)


def purge_the_queue(site):
    site.feed()
    site.purge()


def wipe_the_broker(site):
    site.feed()
    site.purge(unacknowledged_too=True)


def purge_and_call_again(site):
    """Return the calls that must now run: one for each key whose call has not run to its end."""
    for worker in list(site.workers):
        site.kill(worker)
    for name in ("limited", "limited, acks_late"):
        site.send(name, team=0)
    site.purge(unacknowledged_too=True)
    site.hire()
    time.sleep(LEASE)
    site.drain()
    ended = {entry["call"] for entry in site.journal() if entry["step"] == "ended"}
    return {site.call_again(task_id) for task_id in site.keys.keys() - ended}


def redeliver_copies_after_the_run(site):
    """A call's first message, and a woken one. Only the table knows that other copies have run."""
    for step in ("parked", "came back"):
        site.kill(site.catch(step, acks_late=True))
        site.hire()
    site.drain()
    site.wipe()
    site.redeliver_all()


def strand_a_quiet_line(site):
    """No run ends and no call comes, so nothing prompts a worker to look at those that wait."""
    worker = site.catch("started", acks_late=False, feed=lambda: site.send("twins", team=0))
    site.send("twins", team=0)
    wait_until(site.waiting().exists)
    site.kill(worker)
    site.wipe()


FAULTS = {
    f"kill at {step!r}{', acks_late' * acks_late}": partial(kill_at, step, acks_late)
    for step in STEPS
    for acks_late in (False, True)
} | {
    fault.__name__.replace("_", " "): fault
    for fault in (
        kill_any_worker,
        kill_every_worker_and_wipe,
        flush_the_locks,
        restart_the_locks_empty,
        purge_the_queue,
        wipe_the_broker,
        redeliver_copies_after_the_run,
    )
}
