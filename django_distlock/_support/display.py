"""How names and times are shown to operators, in the admin and in the terminal."""

import re

# Invisible, but part of the spelling of several scripts and of emoji.
_JOINERS = "\u200c\u200d"
_ESCAPE = re.compile(r"\\(?:[\\nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})")


def printable(text: str) -> str:
    """One line that is safe to print and to store. ``from_printable`` gives the text back."""
    if text.isprintable():
        return text.replace("\\", "\\\\")
    return "".join(each if each in _JOINERS else repr(each)[1:-1] for each in text)


def from_printable(text: str) -> str:
    return _ESCAPE.sub(lambda match: match[0].encode().decode("unicode_escape"), text)


def shortened(text: str, length: int = 200) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def call_text(task_name: str, arguments: str) -> str:
    gap = " " if arguments and not arguments.startswith("(") else ""
    return task_name + gap + arguments


def duration(seconds: float) -> str:
    """In its two largest units."""
    if seconds < 10:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
