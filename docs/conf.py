"""Sphinx's settings, for `make docs`."""

import tomllib
from pathlib import Path

_metadata = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]

project = _metadata["name"]
release = _metadata["version"]

extensions = ["myst_parser"]
myst_heading_anchors = 3  # As a repository's host makes them, so that one link serves both.

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
