"""Runs the Python examples of a page of the manual."""

import ast
import asyncio
import inspect
import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def examples_in(page):
    """Each ```python block, compiled so that a traceback points at its line in the page."""
    path = DOCS / page
    text = path.read_text()
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        yield compile(source, str(path), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def run_examples(page, /, **names):
    """Run them in order, with the names that the page takes for granted. Returns all names."""
    namespace = {"__name__": f"docs.{Path(page).stem}"} | names
    for example in examples_in(page):
        if inspect.iscoroutine(result := eval(example, namespace)):
            asyncio.run(result)
    return namespace
