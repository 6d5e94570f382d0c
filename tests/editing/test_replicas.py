"""Edits beside a replica that lags."""

import pytest
from django.contrib.auth.models import User

from django_distlock import distlock
from django_distlock.orm import require_lock
from tests.orm.articles import FORM, LIST, write_article
from tests.orm.pages import Page
from tests.orm.site import ArticleAdmin
from tests.project.models import Article, Job
from tests.support.stale_reads import ReadsFromOther

pytestmark = pytest.mark.django_db(databases=["default", "other"])


@pytest.fixture
def bob(redis, settings, client):
    settings.ROOT_URLCONF = "tests.orm.site"
    write_article()
    client.force_login(User.objects.create_superuser("bob"))
    with require_lock.suspended():
        yield client


class LagsBehind(ReadsFromOther):
    def db_for_read(self, model, **hints):
        return "other" if model._meta.app_label == "project" else "default"


@pytest.fixture
def article(bob, settings):
    """On the primary. The replica hears of no change."""
    write_article("other")
    article = Article.objects.get()
    settings.DATABASE_ROUTERS = [LagsBehind()]
    return article


def on_primary(*fields):
    return list(Article.objects.using("default").values_list(*fields).order_by(*fields))


def test_readers_merge_and_conflict_beside_a_replica(bob, article):
    page = Page(bob, FORM)
    article.readers.set([1])
    assert page.save(title="Mine").was_saved
    assert on_primary("readers") == [(1,)]
    conflict = page.save(readers=["2"])
    assert "Someone else has changed this" in conflict
    assert conflict.save().was_saved
    assert on_primary("readers") == [(2,)]


@pytest.mark.parametrize("cause", ["an error", "a busy row"])
def test_a_form_that_comes_back_offers_choices_that_the_replica_lacks(
    bob, article, monkeypatch, cause
):
    monkeypatch.setattr(ArticleAdmin, "lock_options", {"wait": 0})
    page = Page(bob, FORM)
    Article.objects.update(author=Job.objects.create(pk=3))
    article.readers.set([3])
    if cause == "an error":
        again = page.save(title="")
    else:
        lease = distlock(article).acquire()
        again = page.save(title="Mine")
        lease.release()
    assert again.save(title="Mine").was_saved
    assert on_primary("title", "author", "readers") == [("Mine", 3, 3)]


def test_delete_selected_finds_a_row_that_the_replica_lacks(bob, article):
    Article.objects.create(pk=2, title="Two")
    bob.post(LIST, {"action": "delete_selected", "post": "yes", "_selected_action": [1, 2]})
    assert on_primary("pk") == []
