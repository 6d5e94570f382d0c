"""The demo's folder: its secrets, and a note that tells other commands where it runs."""

import fcntl
import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

PROJECT = Path(__file__).resolve().parent.parent
FOLDER = Path(os.environ.get("DEMO_DIR") or PROJECT / ".demo").resolve()

_NOTE = FOLDER / "running.json"


class AlreadyRunning(Exception):
    """Two demos on one database would each have their own Redis, and so their own locks."""


def secret(name: str) -> str:
    """A random text that is made on first use and then kept."""
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Linking a finished file lets exactly one of several starting processes win.
        with tempfile.NamedTemporaryFile("w", dir=FOLDER) as draft, suppress(FileExistsError):
            draft.write(secrets.token_hex(32))
            draft.flush()
            os.link(draft.name, path)
    return path.read_text()


@contextmanager
def claim() -> Iterator[TextIO]:
    """Be this folder's one demo, and get the empty note to fill with JSON."""
    with _NOTE.open("a") as note:
        try:
            fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AlreadyRunning from None
        _NOTE.chmod(0o600)  # Its URLs may hold passwords.
        note.truncate(0)
        yield note


def running() -> dict[str, str]:
    """The running demo's URLs, or nothing. A note that nobody has locked is stale."""
    with suppress(FileNotFoundError, json.JSONDecodeError), _NOTE.open() as note:
        try:
            fcntl.flock(note, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return dict(json.load(note))
    return {}
