from dataclasses import dataclass
from html.parser import HTMLParser
from io import StringIO

from django.contrib.messages import get_messages
from django.core.management import call_command

from django_distlock import held_locks

LIST = "/admin/django_distlock/heldlock/"
RELEASE = f"{LIST}release/"
HISTORY = f"{LIST}releases/"

# Each name, and how it is shown.
AWKWARD_NAMES = {
    '<script>alert("x")</script>': '<script>alert("x")</script>',
    "../a/b?c=d&e#f%2F_3A": "../a/b?c=d&e#f%2F_3A",
    "{tag}*[a-z]? %s": "{tag}*[a-z]? %s",
    " padded  ": " padded  ",
    "line\nbreak": r"line\nbreak",
    "line\r\nbreak": r"line\r\nbreak",
    r"line\nbreak": r"line\\nbreak",
    "nul\0\x1b[2J\x9b": r"nul\x00\x1b[2J\x9b",
    "lone\ud800 \udc80": r"lone\ud800 \udc80",
    "\u202eflipped": r"\u202eflipped",
    "锁 قفل\u200cی 🔒": "锁 قفل\u200cی 🔒",
    "🔒" * 999 + "a": "🔒" * 999 + "a",
    "🔒" * 999 + "b": "🔒" * 999 + "b",
    "\0" * 1000: r"\x00" * 1000,
}


def manage(*arguments):
    output = StringIO()
    call_command("distlock", *arguments, stdout=output)
    return output.getvalue()


def held_names():
    return [held.name for held in held_locks()]


def told(response):
    return [str(message) for message in get_messages(response.wsgi_request)]


@dataclass
class Element:
    tag: str
    attributes: dict
    text: str = ""

    def __getitem__(self, name):
        return self.attributes[name]


class Html(HTMLParser):
    """A response's elements, as a browser would read them."""

    def __init__(self, response):
        super().__init__()
        assert response.status_code == 200
        self._elements, self._open = [], []
        self.feed(response.content.decode())
        self.text = " ".join(self._elements[0].text.split())

    def handle_starttag(self, tag, attributes):
        self._elements.append(Element(tag, dict(attributes)))
        self._open.append(self._elements[-1])

    def handle_endtag(self, tag):
        while self._open and self._open.pop().tag != tag:
            pass

    def handle_data(self, text):
        for element in self._open:
            element.text += text

    def find(self, tag=None, **attributes):
        wanted = {name.rstrip("_"): value for name, value in attributes.items()}.items()
        elements = (each for each in self._elements if tag in (None, each.tag))
        return [each for each in elements if wanted <= each.attributes.items()]

    def names(self):
        return [each.text for each in self.find("bdi", class_="distlock-name")]

    def choices(self):
        return [each["value"] for each in self.find("input", name="holder")]

    def links(self, text):
        return [each["href"] for each in self.find("a") if each.text.strip().startswith(text)]


def confirmation(client, choices=None):
    """The form that confirms the release of some holders, or of all on the list's first page."""
    choices = choices or Html(client.get(LIST)).choices()
    page = Html(client.post(RELEASE, {"holder": choices}))
    return {"confirmed": page.find("input", name="confirmed")[0]["value"]}
