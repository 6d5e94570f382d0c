import os
import subprocess
import sys

import pytest

from tests.support.released import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.timeout(900)
@pytest.mark.parametrize("place", ["sqlite", "postgresql"])
def test_the_demos_checkout_under_manage_py_test(
    place, database_server, django_db_blocker, tmp_path
):
    variables = {"DEMO_DIR": str(tmp_path), "DJANGO_SETTINGS_MODULE": "demo_shop.settings"}
    with django_db_blocker.unblock():
        url = "" if place == "sqlite" else database_server(place).url
    done = subprocess.run(
        [sys.executable, "manage.py", "test", "--noinput", "tests.race.shop_races"],
        cwd=ROOT,
        env=os.environ | variables | {"DATABASE_URL": url, "REDIS_URL": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-20_000:]
    assert "Ran 3 tests" in done.stderr
