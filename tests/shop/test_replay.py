import subprocess
import sys

import pytest

from tests.shop.demo import PROJECT

pytestmark = pytest.mark.slow


def test_a_short_day_replays_on_postgresql(tmp_path):
    rows = ["InvoiceNo,StockCode,Quantity"]
    for invoice in range(10):
        rows += [f"{invoice},{sku},{invoice + 1}" for sku in ("ABAa", "aBA")[invoice % 2]]
    (tmp_path / "day.csv").write_text("\n".join(rows))

    command = [sys.executable, "-m", "benchmarks.replay", "--orders", tmp_path / "day.csv"]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)

    if "is not installed" in done.stderr:
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr
    assert "10 orders of 35 lines" in done.stdout
    assert "audit clean, 8 receipts, 0 deadlocks" in done.stdout
