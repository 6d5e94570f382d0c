import re

from tests.docs.examples import DOCS

SOURCE = DOCS.parent / "django_distlock"
PACKAGES = ("_tasks", "_core", "_transactions", "_leases", "_stores")


def test_the_diagram_shows_the_real_imports():
    arrows = re.findall(r"^ +(\w+) --> (.+)$", (DOCS / "architecture.md").read_text(), re.MULTILINE)
    drawn = {(source, target) for source, targets in arrows for target in targets.split(" & ")}
    real = set()
    for file in SOURCE.rglob("*.py"):
        top = file.relative_to(SOURCE).parts[0]
        imported = re.findall(r"(?:from|import) django_distlock\.(\w+)", file.read_text())
        source = top if top.startswith("_") and top != "__init__.py" else "adapters"
        real |= {(source, target) for target in imported if target in PACKAGES and target != top}
    assert drawn == real
