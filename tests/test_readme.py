"""The README's quick start, which `tests/wheel.py` runs on both stores."""

import sys

import pytest

from tests.support.quick_start import run_quick_start

pytestmark = pytest.mark.slow


def test_the_quick_start(tmp_path, redis):
    run_quick_start(sys.executable, tmp_path, redis.url)
