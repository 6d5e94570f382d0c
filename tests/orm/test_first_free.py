import asyncio
from contextlib import ExitStack

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.db.models import Count, F, Window
from django.db.models.functions import Rank
from django.test.utils import CaptureQueriesContext

from django_distlock import distlock, held_locks
from django_distlock._lock import first_free
from django_distlock.signals import lock_acquired, lock_busy
from tests.orm import guarded  # noqa: F401
from tests.project.models import Job, Slot, Voucher, Wallet
from tests.support.holders import is_free

pytestmark = pytest.mark.oldest

NEW = Job.objects.filter(state="new")
on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def add_jobs(count):
    return Job.objects.bulk_create(Job(pk=pk) for pk in range(1, count + 1))


@pytest.fixture
def hold():
    with ExitStack() as stack:
        yield lambda *rows: stack.callback(distlock(*rows).acquire().release)


@pytest.fixture
def on():
    with ExitStack() as stack:

        def connect(signal, receiver):
            signal.connect(receiver, weak=False)
            stack.callback(signal.disconnect, receiver)

        yield connect


def test_it_passes_held_rows_without_trying_them(db, hold, on):
    jobs, attempts = add_jobs(4), []
    on(lock_busy, lambda **kwargs: attempts.append(kwargs))
    hold(jobs[0], jobs[3])
    with distlock.first_free(NEW, note="hello") as job:
        assert job == jobs[1]
        (holder,) = held_locks("job:2")
        assert (holder.note, holder.site.partition(":")[0]) == ("hello", __file__)
    with distlock.first_free(NEW.order_by("-pk")) as job:
        assert job == jobs[2]
    assert attempts == []
    assert is_free(jobs[1], jobs[2])


def test_it_gives_none_if_all_are_held_even_by_the_caller(db):
    first, second = add_jobs(2)
    search = distlock.first_free(Job.objects, limit=2)
    with search as one, search as two, search as three:
        assert (one, two, three) == (first, second, None)
    with distlock.first_free(NEW.none(), wait=None) as job:
        assert job is None


@on_sqlite
@pytest.mark.parametrize("atomic", [False, True])
def test_it_moves_on_from_a_row_that_changed_before_it_was_locked(database, on, atomic):
    jobs = add_jobs(3)

    def interfere(name, **kwargs):
        if name.endswith(":1"):
            Job.objects.filter(pk=1).update(state="done")
            Job.objects.filter(pk=2).delete()
            Job.objects.filter(pk=3).update(runs=7)

    on(lock_acquired, interfere)
    with distlock.first_free(NEW, atomic=atomic, cooldown=60) as job:
        assert (job.pk, job.runs) == (3, 7)
    assert [holder.name for holder in held_locks() if holder.cooldown] == ["project.job:3"]
    assert is_free(jobs[0], jobs[1])


def test_rows_that_are_finished_meanwhile_hide_none_behind_them(db, hold, monkeypatch):
    jobs = add_jobs(first_free.FIRST_BATCH + 1)
    hold(*jobs[:-1])
    read = first_free.names_and_keys

    def read_then_finish(rows, most):
        batch = read(rows, most)
        Job.objects.exclude(pk=jobs[-1].pk).update(state="done")
        return batch

    monkeypatch.setattr(first_free, "names_and_keys", read_then_finish)
    with distlock.first_free(NEW) as job:
        assert job == jobs[-1]


def test_it_reads_in_bounded_batches(db, hold):
    jobs = add_jobs(2000)
    hold(*jobs[:100])
    with CaptureQueriesContext(connection) as queries, distlock.first_free(NEW) as job:
        assert job.pk == 101
    statements, limits = zip(*(query["sql"].split("LIMIT ") for query in queries), strict=True)
    assert limits == ("16", "32", "64", "128", "1")
    assert len(set(statements[:-1])) == 1  # None lists the rows that were passed.


@pytest.mark.parametrize(
    "rows",
    [
        Job.objects.distinct("state"),
        Job.objects.alias(place=Window(Rank(), order_by="pk")).filter(place=1),
        Job.objects.annotate(place=Window(Rank(), order_by="pk")),
    ],
    ids=["distinct", "window filter", "window"],
)
def test_rows_that_depend_on_their_neighbours_are_refused(rows):
    with pytest.raises(TypeError, match="subquery"):
        distlock.first_free(rows)


def test_an_exception_rolls_back_and_frees_the_row(db):
    (first,) = add_jobs(1)

    def fail():
        with distlock.first_free(NEW, atomic=True) as job:
            Job.objects.filter(pk=job.pk).update(state="done")
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert NEW.get() == first
    assert is_free(first)


def test_in_a_transaction_a_row_stays_taken_until_the_commit(db):
    jobs, seen = add_jobs(2), []
    with transaction.atomic():
        for _ in range(3):
            with distlock.first_free(NEW, atomic=True) as job:
                seen.append(job)
    assert seen == [*jobs, None]
    assert is_free(*jobs)


class ReplicaRouter:
    def db_for_read(self, model, **hints):
        return "default"

    def db_for_write(self, model, **hints):
        return "other"


@pytest.mark.django_db(databases=["default", "other"])
def test_it_reads_and_fences_the_database_that_is_written_to(settings):
    Wallet.objects.using("other").create(pk=1)
    settings.DATABASE_ROUTERS = [ReplicaRouter()]
    with distlock.first_free(Wallet.objects.all(), atomic=True) as wallet:
        wallet.save()  # require_lock checks both.
    settings.DATABASE_ROUTERS = []
    with distlock.first_free(Wallet.objects.using("other"), atomic=True) as wallet:
        wallet.save()
    with distlock.first_free(Wallet.objects.all(), using="other") as wallet:
        assert wallet.pk == 1


def test_any_key_and_any_shape_of_queryset(database, hold):
    slots = [Slot.objects.create(day=1, hour=hour) for hour in range(20)]
    vouchers = [Voucher.objects.create(code=code) for code in "ab"]
    hold(*slots[:-1], Wallet(pk=vouchers[0].id))
    with distlock.first_free(Slot.objects.all()) as slot:
        assert slot == slots[-1]
    rows = Voucher.objects.select_related("owner").prefetch_related("owner__wallets")
    rows = rows.annotate(peers=Count("owner__wallets"), twice=F("balance") * 2).order_by("peers")
    with distlock.first_free(rows, atomic=True) as voucher:
        assert (voucher.code, voucher.peers) == ("b", 0)
        voucher.save()


@on_sqlite
def test_wait_keeps_looking_while_every_row_is_held(database, monkeypatch):
    (first,) = add_jobs(1)
    lease = distlock(first).acquire()
    with distlock.first_free(NEW, wait=0.05) as job:
        assert job is None
    run = first_free._Search.run

    async def run_then_release(search):
        found = await run(search)
        lease.release()
        return found

    monkeypatch.setattr(first_free._Search, "run", run_then_release)
    with distlock.first_free(NEW, wait=None) as job:
        assert job == first


@on_sqlite
def test_the_async_form(database):
    add_jobs(3)

    async def take(everyone_has_one):
        async with distlock.first_free(NEW) as job:
            await everyone_has_one.wait()
            return job.pk if job else 0

    async def main():
        with pytest.raises(TypeError, match="synchronous"):
            await distlock.first_free(NEW.none(), atomic=True).__aenter__()
        barrier = asyncio.Barrier(4)
        return await asyncio.gather(*(take(barrier) for _ in range(4)))

    assert sorted(async_to_sync(main)()) == [0, 1, 2, 3]
    assert held_locks() == []


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (lambda: Job, {}, "takes a queryset"),
        (lambda: NEW[:5], {}, "no slice"),
        (lambda: NEW.values("pk"), {}, "values"),
        (lambda: NEW.union(NEW), {}, "union"),
        (lambda: NEW, {"on_busy": print}, "gives None"),
        (lambda: NEW, {"ttl": "long"}, "ttl"),
    ],
)
def test_bad_arguments_are_explained(rows, options, cause):
    with pytest.raises(TypeError, match=cause):
        distlock.first_free(rows(), **options)
