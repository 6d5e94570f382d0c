"""The README's quick start, pasted into a new project. And the docs' links."""

import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from django_distlock import distlock
from tests.support.servers import free_port
from tests.support.waiting import wait_until

ROOT = Path(__file__).parent.parent


def test_the_quick_start(tmp_path, redis):
    section = (ROOT / "README.md").read_text().split("## Quick start")[1].split("\n## ")[0]
    settings, urls = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    environment = {k: v for k, v in os.environ.items() if k != "DJANGO_SETTINGS_MODULE"}
    there = {"cwd": tmp_path, "env": environment}
    subprocess.run(
        [sys.executable, "-m", "django", "startproject", "site1", "."], check=True, **there
    )
    with (tmp_path / "site1/settings.py").open("a") as file:
        file.write(settings.replace("redis://127.0.0.1:6379/1", redis.url))
    with (tmp_path / "site1/urls.py").open("a") as file:
        file.write(urls)
    for command in (["migrate", "-v0"], ["check", "--fail-level=WARNING"]):
        subprocess.run([sys.executable, "manage.py", *command], check=True, **there)

    address = f"127.0.0.1:{free_port()}"

    def status(cart):
        try:
            return httpx.get(f"http://{address}/checkout/{cart}/", timeout=30).status_code
        except httpx.ConnectError:
            return None

    command = [sys.executable, "manage.py", "runserver", "--noreload", address]
    with subprocess.Popen(command, **there) as server:
        try:
            assert wait_until(lambda: status(7)) == 200
            with distlock("checkout:7"):
                assert (status(7), status(8)) == (409, 200)
        finally:
            server.kill()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
