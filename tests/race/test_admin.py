"""Two editors of `LockedAdminMixin` press Save at once."""

import pytest
from django.contrib import admin
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.urls import path

from django_distlock.admin import LockedAdminMixin
from django_distlock.testing import race
from tests.orm.pages import Page
from tests.project.models import Job
from tests.race.helpers import SWITCHES, only_on, story

pytestmark = [pytest.mark.urls(__name__), only_on("postgresql")]


class JobAdmin(admin.ModelAdmin):
    list_display = ["id", "state"]
    list_editable = ["state"]


class LockedJobAdmin(LockedAdminMixin, JobAdmin):
    pass


plain, locked = admin.AdminSite(name="plain"), admin.AdminSite(name="locked")
plain.register(Job, JobAdmin)
locked.register(Job, LockedJobAdmin)
urlpatterns = [path("plain/", plain.urls), path("locked/", locked.urls)]


@pytest.fixture
def editor(database, settings):
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"
    Job.objects.create(pk=1)
    client = Client()
    client.force_login(User.objects.create_superuser("ann"))
    headers = {"Cookie": f"sessionid={client.cookies['sessionid'].value}"}

    def open_page(url, **changes):
        data = Page(client, url).fields | {"_save": "Save"} | changes
        return lambda: Client().post(url, data, headers=headers).status_code

    return open_page


def both_are_kept(statuses):
    state, runs = (status == 302 for status in statuses)
    assert state or runs
    assert Job.objects.values_list("state", "runs").get() == ("done" if state else "new", runs)


def test_the_plain_admin_loses_an_edit(editor):
    form = "/plain/project/job/1/change/"
    story(editor(form, state="done"), editor(form, runs=1), check=both_are_kept)


def test_edits_of_different_fields_are_both_kept(editor):
    rows = editor("/locked/project/job/", **{"form-0-state": "done"})
    form = editor("/locked/project/job/1/change/", runs=1)
    race(rows, form, check=both_are_kept, pauses=True, switches=SWITCHES, max_orders=10_000)


def test_of_two_edits_of_one_field_only_one_is_saved(editor):
    def check(statuses):
        assert statuses.count(302) == 1
        assert Job.objects.get().runs == statuses.index(302) + 1

    connection.settings_dict["ATOMIC_REQUESTS"] = True
    editors = [editor("/locked/project/job/1/change/", runs=runs) for runs in (1, 2)]
    race(*editors, check=check, pauses=True, switches=SWITCHES, max_orders=10_000)
