"""The released versions, from this repository's history, in an environment of their own."""

import fcntl
import os
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from zlib import crc32

import django

from tests.support.servers import NotInstalled

COMMITS = {
    "0.1": "ee1c7f45eee62faee6c9c7b124ed1ee2da942ec7",
    "0.2": "b36e824d305d8550b52eb5ba7364122805669116",
}
ROOT = Path(__file__).resolve().parents[2]
_PACKAGES = ("django_distlock", "demo_shop")

# They keep to the newest of each that they were released with, so that their behaviour stays put.
_BESIDE_THEM = [
    f"Django=={django.__version__}",
    "asgiref==3.14.*",
    "celery[redis]==5.7.*",
    "django-redis==7.0.*",
    "redis==8.2.*",
    "psycopg[binary]",
    *(["mysqlclient"] if find_spec("MySQLdb") else []),
]


@dataclass
class Version:
    """Start `python` in `folder` with `environment()`, and it imports that version."""

    python: str
    folder: Path

    def environment(self, **variables):
        # With bytecode, or each process would compile Django anew.
        ours = {"PYTHONPATH": str(self.folder), "PYTHONDONTWRITEBYTECODE": ""}
        return os.environ | ours | variables


CURRENT = Version(sys.executable, ROOT)


def install_released(folder):
    """Fill `folder` with each release and today's `tests` package, and return them by number.

    The installation is kept inside this environment, so only the first run needs a package index.
    """
    home = Path(sys.prefix) / f"released-{crc32(repr((COMMITS, _BESIDE_THEM)).encode()):x}"
    home.mkdir(exist_ok=True)
    with (home / "ready").open("a+") as ready:
        fcntl.flock(ready, fcntl.LOCK_EX)  # Test processes may arrive together.
        if not os.fstat(ready.fileno()).st_size:
            _install(home)
            ready.write("yes")
    for number in COMMITS:
        (folder / number).mkdir()
        (folder / number / "tests").symlink_to(ROOT / "tests")
        for package in _PACKAGES:
            (folder / number / package).symlink_to(home / number / package)
    return {number: Version(str(home / "venv/bin/python"), folder / number) for number in COMMITS}


def _install(home):
    for number, commit in COMMITS.items():
        git = subprocess.run(["git", "archive", commit, *_PACKAGES], cwd=ROOT, capture_output=True)
        if git.returncode:
            raise NotInstalled(f"release {number} is not in this clone: {git.stderr.decode()}")
        (home / number).mkdir(exist_ok=True)
        subprocess.run(["tar", "-x"], input=git.stdout, cwd=home / number, check=True)
    venv, uv = home / "venv", [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, venv], check=True)
    subprocess.run([*uv, "pip", "install", "--python", venv, *_BESIDE_THEM], check=True)
