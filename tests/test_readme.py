"""The README's quick start, which `tests/wheel.py` runs on both stores. And the docs' links."""

import re
import sys

import pytest

from tests.support.quick_start import run_quick_start
from tests.support.released import ROOT


def test_the_quick_start(tmp_path, redis):
    run_quick_start(sys.executable, tmp_path, redis.url)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
