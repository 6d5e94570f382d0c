"""Follows docs/tutorial.md step by step, as a reader would."""

import os
import re
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
from bs4 import BeautifulSoup

from tests.docs.examples import DOCS
from tests.support.servers import free_port
from tests.support.waiting import PATIENCE, wait_until

_STEP = re.compile(r"(?:(Write|Add to) `(\S+)`[^\n]*:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
_LOGIN = {"username": "reader", "password": "not a secret"}


def follow_tutorial(python, folder):
    reader = _Reader(python, folder)
    *steps, sign_up, serve, hold = _steps()
    tests, stories = [], []
    for kind, *step in steps:
        if kind == "python":
            reader.write(*step)
        elif kind == "text":
            stories += step
        elif step == ["python manage.py test"]:
            tests.append(reader.run(*step, check=False))
        else:
            reader.run(*step)

    (unlocked, locked), (story,) = tests, stories
    assert unlocked.returncode == 1
    assert story in unlocked.stderr, unlocked.stderr
    assert locked.returncode == 0, locked.stderr

    views = folder / "accounts/views.py"
    views.write_text(views.read_text().replace(", refresh=True", ""))
    assert "10 != 20" in reader.run("python manage.py test", check=False).stderr

    reader.run(f"{sign_up[1]} --noinput --email reader@example.com")
    _release_in_the_admin(reader, serve[1], hold[1])


def _steps():
    for verb, path, kind, text in _STEP.findall((DOCS / "tutorial.md").read_text()):
        if kind == "sh":
            yield from ((kind, line) for line in text.splitlines())
        elif kind == "python":
            yield kind, {"Write": "w", "Add to": "a"}[verb], path, text
        else:
            yield kind, text


class _Reader:
    def __init__(self, python, folder):
        self._programs, self._folder = Path(python).parent, folder
        environment = {k: v for k, v in os.environ.items() if k != "DJANGO_SETTINGS_MODULE"}
        environment |= {f"DJANGO_SUPERUSER_{key.upper()}": text for key, text in _LOGIN.items()}
        self._there = {"cwd": folder, "env": environment, "text": True}

    def write(self, mode, path, text):
        with (self._folder / path).open(mode) as file:
            file.write(text)

    def run(self, line, check=True):
        done = subprocess.run(self._words(line), capture_output=True, **self._there)
        assert not (check and done.returncode), done.stderr
        return done

    def start(self, line, **pipes):
        return subprocess.Popen(self._words(line), **pipes, **self._there)

    def _words(self, line):
        program, *arguments = shlex.split(line)
        return [self._programs / program, *arguments]


def _release_in_the_admin(reader, serve, hold):
    address = f"127.0.0.1:{free_port()}"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with (
        reader.start(f"{serve} --noreload {address}") as server,
        reader.start(hold, **pipes) as holder,
        httpx.Client(follow_redirects=True, timeout=PATIENCE) as browser,
    ):

        def open_the_admin():
            with suppress(httpx.ConnectError):
                return browser.get(f"http://{address}/admin/")

        try:
            assert any(line.startswith("Holding") for line in holder.stdout), holder.stderr.read()
            index = _submit(browser, wait_until(open_the_admin, interval=0.1), "Log in", **_LOGIN)
            locks = _click(browser, index, "Held locks")
            assert "accounts.account:1" in locks.text
            assert "Month end" in locks.text
            _submit(
                browser, _submit(browser, locks, "Force-release selected"), "Yes, force-release"
            )
            assert "LockLost" in holder.communicate("\n", timeout=PATIENCE)[1]
        finally:
            server.kill()
            holder.kill()


def _click(browser, page, text):
    links = BeautifulSoup(page.text, "html.parser").select("a[href]")
    link = next(link for link in links if link.get_text().strip().startswith(text))
    return browser.get(page.url.join(link["href"])).raise_for_status()


def _submit(browser, page, button, **typed):
    """Tick every box of the button's form, and press it."""
    forms = BeautifulSoup(page.text, "html.parser").select("form")
    form = next(form for form in forms if button in str(form))
    data = {each["name"]: each.get("value", "") for each in form.select("input[name]")} | typed
    method = form.get("method", "get")
    content = {"data" if method == "post" else "params": data}
    return browser.request(
        method, page.url.join(form.get("action", "")), **content
    ).raise_for_status()
