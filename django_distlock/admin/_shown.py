"""The record of what a page showed, which the page carries in hidden inputs.

It is written into the finished HTML, so that it depends on no widget and no template.
"""

import json
import re
from copy import copy
from typing import Any

from django.http import HttpRequest
from django.utils.crypto import salted_hmac

INPUT = "_shown"

_TAGS = re.compile(
    rb"""<script\b.*?</script|<(form|input|select|textarea)(\s(?:"[^"]*"|'[^']*'|[^"'>])*)>""",
    re.DOTALL | re.IGNORECASE,
)
_AUTOCOMPLETE = re.compile(rb"""\sautocomplete=("[^"]*"|'[^']*'|[\w-]+)""", re.IGNORECASE)
_POSTS = re.compile(rb"""\smethod\s*=\s*["']?post""", re.IGNORECASE)
_LEAVES_SITE = re.compile(rb"""\saction\s*=\s*["']?(https?:)?//""", re.IGNORECASE)
_PASSWORD = re.compile(rb"""\stype\s*=\s*["']?password""", re.IGNORECASE)


def digest(*values: Any) -> str:
    """Keyed, since the page must not give away a value that its widget hides."""
    text = json.dumps(values, sort_keys=True, default=str)
    return salted_hmac(__package__, text, algorithm="sha256").hexdigest()[:12]


class Shown:
    """Reads the record of the page that was sent, and makes that of the page that answers."""

    def __init__(self, request: HttpRequest) -> None:
        record = " ".join(str(v) for name, v in request.POST.items() if name.startswith(INPUT))
        entries = (entry.split(".") for entry in record.split())
        self._sent = {key: digests for key, *digests in entries if digests}
        self._next: dict[str, str] = {}
        self._parts: dict[str, dict[str, str]] = {}
        # Browsers send this header with every post. A test or a script saw no page to compare.
        self.is_from_page = bool(self._sent) or "Origin" in request.headers

    def get(self, key: Any) -> list[str]:
        return self._sent.get(digest(key), [])

    def put(self, key: Any, *digests: str) -> None:
        self._next[digest(key)] = ".".join(digests)

    def beside(self, name: str) -> "Shown":
        """A part that is written beside that hidden input, so that a script replaces both."""
        part = copy(self)
        part._next = self._parts.setdefault(name, {})
        return part

    def write_into(self, response: Any) -> None:
        is_page = not response.streaming and "html" in response.get("Content-Type", "")
        if not (is_page and (self._next or self._parts)):
            return
        if hasattr(response, "add_post_render_callback"):
            response.add_post_render_callback(self._write)
        else:
            self._write(response)

    def _write(self, response: Any) -> None:
        content = response.content
        for name, part in self._parts.items():
            if (anchor := f'<input type="hidden" name="{name}"'.encode()) in content:
                content = content.replace(anchor, _input(f"{INPUT}-{name}", part) + anchor)
            else:
                self._next |= part
        hidden = _input(INPUT, self._next)

        # After Back or a reload, a browser would put old values into the new page, where they
        # would pass for edits. It does not where autocomplete is off.
        def mark(tag: re.Match[bytes]) -> bytes:
            name, attributes = tag[1] or b"", tag[2] or b""
            others, has_own = _AUTOCOMPLETE.subn(b"", attributes)
            marked = b'<%s autocomplete="off"%s>' % (name, others)
            if name.lower() == b"form":
                is_ours = _POSTS.search(attributes) and not _LEAVES_SITE.search(attributes)
                return marked + hidden if is_ours else tag[0]
            return marked if has_own and not _PASSWORD.search(attributes) else tag[0]

        response.content = _TAGS.sub(mark, content)


def _input(name: str, entries: dict[str, str]) -> bytes:
    record = " ".join(map(".".join, entries.items()))
    return f'<input type="hidden" name="{name}" value="{record}">'.encode()
