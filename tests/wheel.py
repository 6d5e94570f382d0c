"""Install the committed project as a user would, and follow the quick start and the tutorial.

python -m tests.wheel
"""

import os
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

from tests.support.quick_start import run_quick_start
from tests.support.released import ROOT
from tests.support.servers import RedisServer
from tests.support.tutorial import follow_tutorial


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).split()


def build_wheel(scratch):
    """From the source distribution, so that a file missing from either is noticed."""
    subprocess.run([sys.executable, "-m", "uv", "build", "-q", "-o", scratch, ROOT], check=True)
    (wheel,) = scratch.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    tracked = set(git("ls-files", "django_distlock"))
    if packed != tracked:
        sys.exit(f"The wheel lacks {tracked - packed} and should not have {packed - tracked}.")
    return wheel


def try_out(source, folder, redis_url):
    venv.create(folder, with_pip=True)
    python = folder / "bin/python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", source], cwd=folder, check=True)
    for store, url in {"Redis": redis_url, "the database": None}.items():
        (folder / store).mkdir()
        run_quick_start(python, folder / store, url)
        print(f"The quick start ran on {store}, installed from {source}.", flush=True)
    (folder / "tutorial").mkdir()
    follow_tutorial(python, folder / "tutorial")
    print(f"The tutorial ran, installed from {source}.", flush=True)


def main():
    os.environ.pop("PYTHONPATH", None)  # It could lead back to the checkout.
    (commit,) = git("rev-parse", "HEAD")
    with tempfile.TemporaryDirectory() as name, RedisServer() as server:
        scratch = Path(name)
        try_out(build_wheel(scratch), scratch / "wheel", server.url)
        try_out(f"git+{ROOT.as_uri()}@{commit}", scratch / "git", server.url)


if __name__ == "__main__":
    main()
