import re

from tests.docs.examples import DOCS

SOURCE = DOCS.parent / "django_distlock"
PACKAGES = ("_tasks", "_lock", "_leases", "_stores")


def test_the_diagram_shows_the_real_imports():
    arrows = re.findall(r"^ +(\w+) --> (.+)$", (DOCS / "architecture.md").read_text(), re.MULTILINE)
    drawn = {(source, target) for source, targets in arrows for target in targets.split(" & ")}
    real = set()
    for file in set(SOURCE.rglob("*.py")) - {SOURCE / "apps.py", SOURCE / "_checks.py"}:
        top = file.relative_to(SOURCE).parts[0]
        imported = re.findall(r"(?:from|import) django_distlock\.(\w+)", file.read_text())
        source = top if top in PACKAGES else "adapters"
        real |= {(source, target) for target in imported if target in PACKAGES and target != top}
    assert drawn == real
