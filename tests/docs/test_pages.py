"""What holds for every page of the manual."""

import re

from django.contrib import admin

from django_distlock import _conf as conf
from django_distlock.admin import HeldLock
from tests.docs.examples import DOCS, run_examples

ROOT = DOCS.parent
# These two only arrange the site, whose build checks them.
MANUAL = sorted(set(DOCS.glob("*.md")) - {DOCS / "index.md", DOCS / "changelog.md"})


def anchors_in(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *MANUAL]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append((page.name, file, anchor))
    assert broken == []


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in readme] == []


def test_some_test_runs_each_pages_examples():
    tests = "".join(file.read_text() for file in ROOT.glob("tests/**/*.py"))
    with_examples = [page.name for page in MANUAL if "```python" in page.read_text()]
    assert [name for name in with_examples if f'{name}"' not in tests] == []


def test_the_reference_shows_the_default_settings():
    assert conf.parse(run_examples("reference.md")["DISTLOCK"]) == conf.parse({})


def test_another_admin_site():
    site = admin.AdminSite("another")
    run_examples("operations.md", my_site=site)
    assert site.get_model_admin(HeldLock).refresh_seconds == 5
