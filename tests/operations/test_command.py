import json
import os
import time
from datetime import datetime

import pytest
from django.core.management import CommandError
from django.db import transaction

from django_distlock import LockLost, LockUnavailable, distlock, held_locks
from django_distlock.management import _pruning as pruning
from django_distlock.models import Fence
from tests.operations.helpers import AWKWARD_NAMES, held_names, manage
from tests.project.models import Account
from tests.support.processes import hear, tell

pytestmark = pytest.mark.oldest


@pytest.mark.every_store
def test_list_prints_a_line_per_holder(take):
    assert manage("list") == "No locks found.\n"
    lease = take(list(AWKWARD_NAMES))
    heading, *lines = manage("list").removesuffix("\n").split("\n")
    assert heading.split() == ["KIND", "HELD", "LEASE", "WAITERS", "TOKEN", "HOLDER", "NAME"]
    assert sorted(line[heading.index("NAME") :] for line in lines) == sorted(AWKWARD_NAMES.values())
    assert str(lease.tokens["\u202eflipped"]) in manage("list", "FLIP").splitlines()[1]


def test_list_shows_notes_and_tells_a_cool_down_from_a_holder(take):
    with distlock("digest", cooldown=3600):
        pass
    take("export", note="for\nteam 7")
    _heading, holder, cooldown = manage("list").splitlines()
    assert holder.endswith(r"(for\nteam 7)  export")
    assert cooldown.split()[:2] == ["cool-down", "-"]
    records = json.loads(manage("list", "--json"))
    assert [(r["note"], r["cooldown"]) for r in records] == [("for\nteam 7", False), ("", True)]


def test_list_as_json_gives_exact_names(take):
    assert json.loads(manage("list", "--json")) == []
    lease = take(list(AWKWARD_NAMES))
    output = manage("list", "--json")
    assert output.isascii()
    records = json.loads(output)
    assert {record["name"]: record["token"] for record in records} == lease.tokens
    assert records[0]["pid"] == os.getpid()
    assert datetime.fromisoformat(records[0]["since"]).tzinfo


@pytest.mark.every_store
def test_release_evicts_one_holder_or_all(take):
    first, *_ = [take("prices", shared=True) for _ in range(3)]
    assert f"token {first.token}" in manage("release", "prices", "--token", str(first.token))
    with pytest.raises(CommandError, match=f"Nobody holds 'prices' with token {first.token}"):
        manage("release", "prices", "--token", str(first.token))
    assert len(manage("release", "prices").splitlines()) == 2
    assert held_locks() == []


def test_a_release_that_is_not_answered_may_have_happened(take, monkeypatch):
    def time_out(name, token):
        raise LockUnavailable("Redis is unreachable.")

    take("report")
    monkeypatch.setattr("django_distlock.management.commands.distlock.evict", time_out)
    with pytest.raises(CommandError, match="'report' may have been released") as error:
        manage("release", "report")
    assert error.value.returncode == 69


def test_release_takes_a_name_literally_or_as_list_prints_it(take):
    take([*AWKWARD_NAMES, "-dash"])
    manage("release", "--", "-dash")
    with pytest.raises(CommandError, match="Nobody holds"):
        manage("release", "*")
    for name, shown in AWKWARD_NAMES.items():
        assert manage("release", "--escaped", shown).removesuffix("\n").isprintable()
        assert name not in held_names()


@pytest.mark.parametrize("arguments", [["list"], ["release", "a"], ["run", "a", "--", "true"]])
def test_without_redis_the_status_is_69(arguments):
    with pytest.raises(CommandError, match="Redis is unreachable") as error:
        manage(*arguments)
    assert error.value.returncode == 69


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "required: action"),
        (["release", ""], "cannot be empty"),
        (["release", "x" * 2000], "too long"),
        (["run", "a"], "after two dashes"),
        (["run", "a", "true"], "unrecognized arguments"),
        (["run", "a", "--ttl", "0", "--", "true"], "ttl must be"),
        (["run", "a", "--wait", "nan", "--", "true"], "wait must be"),
        (["run", "a", "--grace", "-1", "--", "true"], "--grace cannot be negative"),
        (["prune", "--older-than", "-1"], "from 0 to 3650 days"),
        (["prune", "--older-than", "nan"], "from 0 to 3650 days"),
        (["prune", "--database", "none"], "invalid choice"),
    ],
)
def test_bad_arguments_are_explained(arguments, cause):
    with pytest.raises(CommandError, match=cause):
        manage(*arguments)


def add_fences(ages, using="default"):
    Fence.objects.using(using).bulk_create(
        Fence(digest=digest, token=int((time.time() - days * 86400) * 1e6), owner="gone")
        for digest, days in ages.items()
    )


def test_prune_deletes_old_rows_in_batches(database, redis, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 2)
    add_fences({"a": 8, "b": 6, "c": 7.1, "d": 400, "e": 9, "f": 30})
    with distlock("fresh", atomic=True):
        pass
    assert manage("prune") == "Deleted 5 fence rows.\n"
    assert manage("prune", "--older-than", "0.5") == "Deleted 1 fence row.\n"
    assert Fence.objects.get().owner != "gone"


@pytest.mark.django_db(databases=["default", "other"])
def test_prune_works_on_the_given_database():
    add_fences({"a": 8})
    add_fences({"a": 8}, using="other")
    manage("prune", "--database", "other")
    assert (Fence.objects.count(), Fence.objects.using("other").count()) == (1, 0)


def lock_fence(digest):
    with transaction.atomic():
        Fence.objects.filter(pk=digest).update(owner="busy")
        tell()
        hear()


@pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)
def test_prune_does_not_wait_for_a_row_in_use(database, spawn):
    add_fences({"a": 8, "b": 8, "c": 8})
    spawn(lock_fence, "b").hear()
    assert spawn(manage, "prune").result() == "Deleted 2 fence rows.\n"


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_pruning_a_live_holder_only_rolls_it_back(database, redis, spawn):
    @distlock("account", atomic=True)
    def open_account():
        Account.objects.create()
        spawn(manage, "prune", "--older-than", "0").result()

    with pytest.raises(LockLost) as lost:
        open_account()
    assert lost.value.rolled_back
    assert not Account.objects.exists()
