import pytest
from asgiref.sync import async_to_sync
from django.db import models
from django.http import HttpResponse
from django.test.utils import isolate_apps
from django.utils.decorators import method_decorator
from django.views import View

from django_distlock.orm import StaleInstance, require_lock
from django_distlock.signals import lock_acquired
from tests.docs.examples import run_examples
from tests.project.models import Job, Named, Wallet


@pytest.fixture
def page(db, redis):
    Job.objects.bulk_create([Job(pk=1), Job(pk=2), Job(pk=3, state="unsent")])
    done = []

    async def send(job):
        done.append(job.pk)

    with isolate_apps("tests.project"):

        class Item(Named):
            left = models.IntegerField(db_column="balance")

            class Meta:
                app_label = "project"
                db_table = Wallet._meta.db_table

        class ThirdPartyModel(Named):
            class Meta:
                app_label = "project"

        yield run_examples(
            "orm.md",
            __name__="tests.project.manual",
            **{each.__name__: each for each in (Item, ThirdPartyModel, Job, View, HttpResponse)},
            method_decorator=method_decorator,
            run=lambda job: done.append(job.pk),
            send=send,
            done=done,
        )


def test_the_account_the_jobs_and_the_admin(page):
    async_to_sync(page["send_next"])()
    assert page["Account"].objects.get().balance == 10
    assert page["done"] == [1, 2, 3]


def test_only_the_lock_on_dispatch_sees_a_rivals_purchase(page, rf):
    items = page["Item"].objects

    def buy_as_a_rival_takes_the_last(view):
        pk = items.create(left=1).pk

        def rival(**kwargs):
            with require_lock.suspended():
                items.update(left=0)

        lock_acquired.connect(rival)
        try:
            return page[view].as_view()(rf.post("/"), pk=pk).text
        finally:
            lock_acquired.disconnect(rival)

    assert buy_as_a_rival_takes_the_last("OversellingCheckout") == "Thank you"
    assert buy_as_a_rival_takes_the_last("Checkout") == "Sold out"

    require_lock(page["Item"])
    pk = items.create(left=1).pk
    with pytest.raises(StaleInstance):
        page["OversellingCheckout"].as_view()(rf.post("/"), pk=pk)
    assert page["Checkout"].as_view()(rf.post("/"), pk=pk).text == "Thank you"
