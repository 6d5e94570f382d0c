"""A floor is a claim, so each must be a version that `make test-oldest` installs."""

import tomllib

from packaging.requirements import Requirement

from tests.support.released import ROOT

FOR_THIS_REPOSITORY = {"bench", "demo", "dev", "docs", "test"}


def versions(lines, operator):
    return {
        each.name: [clause.version for clause in each.specifier if clause.operator == operator]
        for each in map(Requirement, lines)
    }


def test_each_floor_is_pinned_for_the_oldest_run():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    offered = [line for name in extras.keys() - FOR_THIS_REPOSITORY for line in extras[name]]
    floors = versions(project["dependencies"] + offered, ">=")
    lines = (ROOT / "tests/oldest.txt").read_text().splitlines()
    pins = versions([line for line in lines if line and not line.startswith("#")], "==")
    assert floors == {name: pins.get(name) for name in floors}
