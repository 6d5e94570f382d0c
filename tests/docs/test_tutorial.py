"""`tests/wheel.py` follows "tutorial.md" too, from the wheel and from the git URL."""

import sys

import pytest

from tests.support.tutorial import follow_tutorial


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    follow_tutorial(sys.executable, tmp_path)
