from types import ModuleType

from django.contrib import admin
from django.urls import path

from tests.docs.examples import run_examples
from tests.orm.pages import Page
from tests.project.models import Account


def test_the_second_of_two_tabs_comes_back(admin_client, redis, settings):
    site, urls = admin.AdminSite(), ModuleType("urls")
    site.register(Account, run_examples("editing.md")["AccountAdmin"])
    urls.urlpatterns = [path("", site.urls)]
    settings.ROOT_URLCONF = urls
    Account.objects.create()

    first, second = (Page(admin_client, "/project/account/") for _ in range(2))
    assert first.save({"form-0-balance": "10"}).was_saved
    assert "changed this to “10”" in second.save({"form-0-balance": "20"})
    assert Account.objects.get().balance == 10
