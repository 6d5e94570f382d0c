import pytest

from django_distlock import LockLost, distlock
from django_distlock.testing import race
from tests.project.models import Job
from tests.race.helpers import SWITCHES, only_on, story

pytestmark = pytest.mark.usefixtures("database")


def take_one(**options):
    with distlock.first_free(Job.objects.filter(state="new"), **options) as job:
        if job:
            job.state, job.runs = "done", job.runs + 1
            job.save()
            return job.pk


def each_runs_once(results):
    taken = [each for each in results if isinstance(each, int)]
    assert sorted(taken) == sorted(Job.objects.filter(runs=1).values_list("pk", flat=True))
    assert all(each.rolled_back for each in results if isinstance(each, LockLost))


@only_on("postgresql")
@pytest.mark.parametrize("jobs", [1, 2])
def test_no_row_is_taken_twice(jobs):
    def check(results):
        each_runs_once(results)
        assert results.count(None) <= 2 - jobs

    Job.objects.bulk_create(Job(pk=pk) for pk in range(1, jobs + 1))
    race(*[lambda: take_one(atomic=True)] * 2, check=check, pauses=True, switches=SWITCHES)


@only_on("sqlite")
def test_without_atomic_a_pause_runs_a_row_twice():
    Job.objects.create(pk=1)
    race(take_one, take_one, check=each_runs_once)
    assert "is paused" in story(take_one, take_one, check=each_runs_once, pauses=True)


@only_on("sqlite")
def test_a_worker_that_waits_gets_the_row_that_another_gives_back():
    def look():
        with distlock(Job(pk=1)):
            Job.objects.count()

    Job.objects.create(pk=1)
    race(look, lambda: take_one(wait=5), check=lambda results: results == [None, 1])
