"""Finds the line of a user's code that a call came from."""

import os
import sys
from collections.abc import Iterator
from types import FrameType


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    """Innermost first."""
    while frame:
        yield frame
        frame = frame.f_back


def is_in(frame: FrameType, *packages: str) -> bool:
    module = f"{frame.f_globals.get('__name__')}."
    return module.startswith(tuple(f"{package}." for package in packages))


def is_standard(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names


def users_site(frame: FrameType | None) -> str:
    """The innermost line of the project, or else of the libraries that it calls."""
    frames = [each for each in frames_from(frame) if not is_standard(each)]
    frames = [each for each in frames if not is_in(each, "django", "django_distlock", "asgiref")]
    for each in sorted(frames, key=lambda each: "-packages" in each.f_code.co_filename):
        return f"{each.f_code.co_filename.removeprefix(os.getcwd() + os.sep)}:{each.f_lineno}"
    return "a library"
