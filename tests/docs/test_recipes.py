import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import Mock, patch

import pytest
from django.db import models, transaction
from django.test.utils import isolate_apps
from huey import MemoryHuey

from django_distlock import LockBusy, distlock, force_release, held_locks
from django_distlock.signals import lock_busy
from django_distlock.testing import race
from tests.docs.examples import DOCS, run_examples
from tests.project.models import Account, Named
from tests.support.holders import is_free
from tests.support.processes import tell
from tests.support.waiting import wait_until


def recipes(**names):
    return run_examples("recipes.md", huey=MemoryHuey(), **names)


def stand_for_leader():
    lock_busy.connect(lambda **kwargs: tell("standing by"), weak=False)
    recipes(schedule_due_jobs=partial(tell, "leading"))["Command"]().handle()
    tell("stopped")


def hear_until(child, news):
    assert news in (child.hear() for _ in range(30))


@pytest.mark.slow
def test_a_standby_takes_over_and_everyone_stops_on_sigterm(redis, spawn):
    def stop(child):
        os.kill(child.pid, signal.SIGTERM)
        hear_until(child, "stopped")

    leader = spawn(stand_for_leader)
    assert leader.hear() == "leading"
    standby, spare = spawn(stand_for_leader), spawn(stand_for_leader)
    assert standby.hear() == spare.hear() == "standing by"
    stop(spare)
    assert [held.pid for held in held_locks()] == [leader.pid]
    stop(leader)
    hear_until(standby, "leading")

    (first,) = held_locks()
    force_release("scheduler")
    wait_until(lambda: [held for held in held_locks() if held.token > first.token])
    stop(standby)
    assert is_free("scheduler")


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_three_containers_migrate_an_empty_database(database, tmp_path):
    (line,) = re.findall(r"```sh\n(.*)\n```", (DOCS / "recipes.md").read_text())
    (tmp_path / "manage.py").write_text(
        "from django.core.management import execute_from_command_line as run; run()"
    )
    (tmp_path / "container.py").write_text(
        f"DATABASES = {{'default': {database.new_database()}}}\n"
        "INSTALLED_APPS = ['django.contrib.sessions', 'django_distlock']\n"
        "DISTLOCK = {'DATABASE': 'default'}\n"
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"DJANGO_SETTINGS_MODULE": "container", "PATH": path}
    start = partial(subprocess.check_output, cwd=tmp_path, env=environment, text=True)
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(start, [line.split()] * 3))
    assert sorted("Applying sessions.0001" in output for output in outputs) == [False, False, True]


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_invoice_numbers_survive_a_rollback_and_a_pause(database):
    with isolate_apps("tests.project"):

        class Invoice(Named):
            number = models.IntegerField(db_column="balance")

            class Meta:
                app_label = "project"
                db_table = Account._meta.db_table

    page = recipes(Invoice=Invoice)
    issue = page["issue_invoice"]

    def change_ones_mind_and_issue():
        with transaction.atomic():
            issue()
            transaction.set_rollback(True)
        return issue()

    def check(results):
        issued = sum(isinstance(result, Invoice) for result in results)
        assert sorted(each.number for each in Invoice.objects.all()) == [*range(1, issued + 1)]

    race(issue, change_ones_mind_and_issue, check=check, switches=1)
    race(issue, issue, check=check, switches=1, pauses=True)
    page["distlock"] = lambda name, atomic: transaction.atomic()
    with pytest.raises(AssertionError):
        race(issue, issue, check=check, switches=1)


def test_edits_run_beside_each_other_but_not_beside_a_rebuild(db, redis, settings):
    settings.DISTLOCK = {"WAIT": 0}
    page, product = recipes(write_catalogue=Mock()), Account.objects.create()

    another_edit = distlock("catalogue", shared=True).acquire()
    page["edit"](product, 5)
    with pytest.raises(LockBusy):
        page["rebuild"]()
    another_edit.release()

    def edit_meanwhile():
        with ThreadPoolExecutor(1) as thread:
            thread.submit(page["edit"], product, 6).result()

    page["write_catalogue"] = edit_meanwhile
    with pytest.raises(LockBusy):
        page["rebuild"]()
    assert product.price == 5


@pytest.fixture
def jobs(redis):
    return recipes(rebuild_index=Mock())


def work_off(jobs):
    """Returns how many runs there have been."""
    while task := jobs["huey"].dequeue():
        jobs["huey"].execute(task)
    return jobs["rebuild_index"].call_count


def test_a_queued_job_answers_for_its_twins_and_a_running_one_does_not(jobs):
    request, changes = partial(jobs["request_reindex"], 7), [True, False]
    jobs["rebuild_index"].side_effect = lambda shop_id: changes.pop(0) and request()
    request()
    request()
    assert (len(jobs["huey"]), work_off(jobs), held_locks()) == (1, 2, [])


def test_a_job_that_starts_after_its_handle_has_ended_still_runs(jobs):
    jobs["request_reindex"](7)
    force_release("reindex-queued:7")
    assert work_off(jobs) == 1


def test_a_job_that_could_not_be_queued_swallows_no_twin(jobs):
    outage = patch.object(jobs["huey"], "enqueue", side_effect=ConnectionError)
    with outage, pytest.raises(ConnectionError):
        jobs["request_reindex"](7)
    jobs["request_reindex"](7)
    assert work_off(jobs) == 1
