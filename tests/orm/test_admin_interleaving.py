"""Two editors interleave random edits. None that was saved is lost, unless someone saw it first.

A cell is `(row, field)`, where the row is a paragraph's key, or None for the article. Every value
that is typed is unique, so an editor has seen a value if one of their pages had it.
"""

import itertools
import random
from collections import Counter

import pytest
from django.contrib.auth.models import User
from django.test import Client

from tests.orm.articles import FORM, LIST
from tests.orm.pages import Page
from tests.project.models import Article, Paragraph

pytestmark = [pytest.mark.usefixtures("db", "locked_site"), pytest.mark.slow]


def cells():
    article = Article.objects.get()
    found = {(None, "title"): article.title, (None, "body"): article.body}
    for row in Paragraph.objects.all():
        found |= {(row.pk, "text"): row.text, (row.pk, "words"): str(row.words)}
    return found


class Editor:
    def __init__(self, name, chance, values):
        self.client, self.chance, self.values = Client(), chance, values
        self.client.force_login(User.objects.create_superuser(name))
        self.open()

    def open(self):
        self.page = Page(self.client, self.chance.choice([FORM, FORM, FORM, LIST]))
        self.seen, self.typed, self.deleted, self.added = self.page.response.text, {}, set(), None

    def rows(self):
        """Each listed paragraph's prefix, which may change when the form comes back."""
        count = int(self.page.fields.get("paragraph_set-INITIAL_FORMS", [0])[0])
        prefixes = [f"paragraph_set-{index}-" for index in range(count)]
        return {int(self.page[f"{prefix}id"]): prefix for prefix in prefixes}

    def edit(self):
        rows, fields, value = self.rows(), self.page.fields, next(self.values)
        inputs = {(None, "title"): "form-0-title"}
        if self.page.url == FORM:
            inputs = {(None, name): name for name in ("title", "body")}
            inputs |= {(pk, n): rows[pk] + n for pk in rows for n in ("text", "words")}
        step = self.chance.random()
        if step < 0.15 and rows:
            pk = self.chance.choice(list(rows))
            fields[f"{rows[pk]}DELETE"] = ["on"]
            self.deleted.add(pk)
        elif step < 0.3 and self.page.url == FORM:
            for name in ("text", "words"):
                fields[f"paragraph_set-{len(rows)}-{name}"] = [value]
            self.added = value
        else:
            cell = self.chance.choice(list(inputs))
            fields[inputs[cell]], self.typed[cell] = [value], value

    def save(self):
        before, answer, after = cells(), self.page.save(), cells()
        wanted = {cell: value for cell, value in self.typed.items() if cell[0] not in self.deleted}
        if not answer.was_saved:
            assert "Nothing was saved" in answer
            assert after == before
            # An edit of a removed row is given up, and the page must have said so.
            for cell in wanted.keys() - before.keys():
                assert f"“{wanted[cell]}”" in answer
                del self.typed[cell]
            self.page, self.seen = answer, self.seen + answer.response.text
            return "came back"

        kept = {cell: value for cell, value in before.items() if cell[0] not in self.deleted}
        new = {cell: value for cell, value in after.items() if cell not in before}
        assert list(new.values()) == ([self.added] * 2 if self.added else [])
        assert after == kept | wanted | new
        replaced = [value for cell, value in before.items() if after.get(cell) != value]
        assert [value for value in replaced if value not in self.seen] == []
        self.open()
        return "saved"


@pytest.mark.parametrize("seed", range(4))
def test_no_saved_edit_is_lost_unseen(seed):
    chance, values = random.Random(seed), map(str, itertools.count(7_000_001))
    article = Article.objects.create(pk=1, title=next(values), body=next(values))
    for _ in range(3):
        Paragraph.objects.create(article=article, text=next(values), words=next(values))
    editors = [Editor(name, chance, values) for name in ("ann", "bob")]
    outcomes = Counter()
    for _ in range(25):
        editor = chance.choice(editors)
        for _ in range(chance.randrange(4)):
            editor.edit()
        outcomes[editor.save()] += 1
    assert outcomes.keys() == {"saved", "came back"}
