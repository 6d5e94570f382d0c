"""A page with several inlines of one model."""

import pytest
from django.contrib import admin

from tests.editing.test_replicas import bob  # noqa: F401
from tests.orm.articles import FORM, stored
from tests.orm.pages import Page
from tests.orm.site import ArticleAdmin
from tests.project.models import Paragraph

pytestmark = pytest.mark.django_db


def inline_of(words):
    class Paragraphs(admin.TabularInline):
        model, fields, extra = Paragraph, ["text"], 0

        def get_queryset(self, request):
            return super().get_queryset(request).filter(words=words)

    return Paragraphs


@pytest.fixture
def three_inlines(bob, monkeypatch):  # noqa: F811
    """Their prefixes are paragraph_set, paragraph_set-2 and paragraph_set-3."""
    monkeypatch.setattr(ArticleAdmin, "inlines", [*map(inline_of, range(3))])
    for pk, words in [(3, 0), (4, 1), (5, 2)]:
        Paragraph.objects.create(pk=pk, article_id=1, text=f"p{pk}", words=words)
    return Page(bob, FORM)


def test_a_removed_row_leaves_other_inlines_of_its_model_alone(three_inlines):
    Paragraph.objects.filter(pk=1).delete()
    changes = {"paragraph_set-2-text": "a", "paragraph_set-2-0-text": "b"}
    assert three_inlines.save(changes).was_saved
    assert stored("text", model=Paragraph) == ["p2", "a", "b", "p5"]


def test_nor_are_they_nested_in_a_row_that_is_deleted(three_inlines):
    Paragraph.objects.filter(pk=4).update(text="Ann's")
    assert three_inlines.save({"paragraph_set-2-DELETE": "on"}).was_saved
