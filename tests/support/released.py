"""The released version, installed from this repository's history into an environment of its own."""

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

COMMIT = "ee1c7f45eee62faee6c9c7b124ed1ee2da942ec7"
ROOT = Path(__file__).resolve().parents[2]

# It keeps to the newest of each that it was released with, so that its behaviour stays put.
_BESIDE_IT = [
    f"Django=={django.__version__}",
    "asgiref==3.14.*",
    "celery[redis]==5.7.*",
    "django-redis==7.0.*",
    "redis==8.2.*",
    "fakeredis[lua]",
    "psycopg[binary]",
    *(["mysqlclient"] if find_spec("MySQLdb") else []),
]


@dataclass
class Version:
    """Start `python` in `folder` with `environment()`, and it imports that version."""

    python: str
    folder: Path

    def environment(self, **variables):
        return os.environ | {"PYTHONPATH": str(self.folder)} | variables


CURRENT = Version(sys.executable, ROOT)


def install_released(folder):
    """Fill `folder` with the released demo and today's `tests` package, and return the `Version`.

    The installation is kept inside this environment, so only the first run needs a package index.
    """
    home = Path(sys.prefix) / f"released-{COMMIT[:7]}-{crc32(repr(_BESIDE_IT).encode()):x}"
    home.mkdir(exist_ok=True)
    with (home / "ready").open("a+") as ready:
        fcntl.flock(ready, fcntl.LOCK_EX)  # Test processes may arrive together.
        if not os.fstat(ready.fileno()).st_size:
            _install(home)
            ready.write(COMMIT)
    (folder / "tests").symlink_to(ROOT / "tests")
    (folder / "demo_shop").symlink_to(home / "source/demo_shop")
    return Version(str(home / "venv/bin/python"), folder)


def _install(home):
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise NotInstalled(f"the released commit is not in this clone: {archive.stderr.decode()}")
    source, venv, uv = home / "source", home / "venv", [sys.executable, "-m", "uv", "--quiet"]
    source.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, venv], check=True)
    install = [*uv, "pip", "install", "--compile-bytecode", "--python", venv]
    subprocess.run([*install, source, *_BESIDE_IT], check=True)
