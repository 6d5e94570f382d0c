"""The README's quick start, pasted into a new project."""

import os
import re
import subprocess
from contextlib import suppress

import httpx

from tests.support.released import ROOT
from tests.support.servers import free_port
from tests.support.waiting import PATIENCE, wait_until

_HOLD = (
    "from django_distlock import distlock as d\nwith d('checkout:7'): print(flush=True); input()"
)


def run_quick_start(python, folder, redis_url=None):
    """With no `redis_url`, locks are kept in the project's database."""
    section = (ROOT / "README.md").read_text().split("## Quick start")[1].split("\n## ")[0]
    settings, *others = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    settings = re.sub(r"redis://[^\"]+", redis_url or "unix:///nonexistent", settings)
    if not redis_url:
        settings += 'DISTLOCK = {"DATABASE": "default"}\n'
    (urls,) = [block for block in others if "urlpatterns" in block]

    environment = {k: v for k, v in os.environ.items() if k != "DJANGO_SETTINGS_MODULE"}
    there, manage = {"cwd": folder, "env": environment}, [python, "manage.py"]
    subprocess.run([python, "-m", "django", "startproject", "site1", "."], check=True, **there)
    for name, text in {"settings.py": settings, "urls.py": urls}.items():
        with (folder / "site1" / name).open("a") as file:
            file.write(text)
    for command in (["migrate", "-v0"], ["check", "--fail-level=WARNING"]):
        subprocess.run([*manage, *command], check=True, **there)

    address = f"127.0.0.1:{free_port()}"

    def status(cart):
        with suppress(httpx.ConnectError):
            return httpx.get(f"http://{address}/checkout/{cart}/", timeout=PATIENCE).status_code

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([*manage, "runserver", "--noreload", address], **there) as server,
        subprocess.Popen([*manage, "shell", "-v0", "-c", _HOLD], **pipes, **there) as holder,
    ):
        try:
            assert holder.stdout.readline() == b"\n"
            assert (wait_until(lambda: status(7), interval=0.1), status(8)) == (409, 200)
            holder.communicate(b"\n", timeout=PATIENCE)
            assert status(7) == 200
        finally:
            server.kill()
            holder.kill()
