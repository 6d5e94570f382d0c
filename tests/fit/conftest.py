import os
import subprocess
import sys

import pytest

from tests.support.released import ROOT


class Site:
    """A project of a user's, in a folder of its own."""

    def __init__(self, folder, redis):
        self.folder = folder
        self.environment = os.environ | {
            "DJANGO_SETTINGS_MODULE": "settings",
            "PYTHONPATH": f"{folder}{os.pathsep}{ROOT}",
        }
        self.write(
            "settings.py",
            "from tests.project.settings import *",
            f"DISTLOCK = {{'URL': {redis.url!r}}}",
        )

    def write(self, name, *lines):
        with (self.folder / name).open("a") as file:
            file.write("\n".join([*lines, ""]))

    def python(self, *arguments):
        """Run it to a successful end, and return what it printed."""
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, done.stdout
        return done.stdout


@pytest.fixture
def site(tmp_path, redis):
    return Site(tmp_path, redis)
