from unittest.mock import Mock

import pytest

from django_distlock import distlock
from tests.docs.examples import DOCS, run_examples
from tests.project.models import Account


def test_the_manuals_race(transactional_db):
    page = run_examples("testing.md", Account=Account, bank=Mock())
    page["test_two_deposits"](transactional_db)

    Account.objects.all().delete()
    page["distlock"] = lambda row, atomic, refresh: distlock(row, atomic=atomic)
    with pytest.raises(AssertionError) as caught:
        page["test_two_deposits"](transactional_db)
    shown = (DOCS / "testing.md").read_text().partition("```text\n")[2].partition("```")[0]
    for line in shown.splitlines():
        assert line.partition("[")[0] in str(caught.value)
