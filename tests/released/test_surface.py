"""Programs written for the released version keep working."""

import pytest

from tests.support.released import CURRENT
from tests.support.remote import Remote


@pytest.fixture(scope="module")
def versions(released):
    settings = {"DJANGO_SETTINGS_MODULE": "tests.released.settings"}
    module = "tests.released.surface"
    with Remote(module, released, **settings) as old, Remote(module, CURRENT, **settings) as new:
        yield old, new


def accepts_every_call(new, old):
    """Each parameter keeps its name, place and default, and any new one is optional."""
    in_order = [parameter for parameter in old if "POSITIONAL" in parameter[1]]
    added = [parameter for parameter in new if parameter not in old]
    return (
        new[: len(in_order)] == in_order
        and all(parameter in new for parameter in old)
        and all(default or kind.startswith("VAR_") for _, kind, default in added)
    )


def test_names_and_signatures_remain(versions):
    old, new = (version.names() for version in versions)
    assert {":Lease.detach", "distlock().acquire", ".inventory.ledger:freeze"} <= old.keys()
    assert sorted(old.keys() - new.keys()) == []
    changed = {
        name: (parameters, new[name])
        for name, parameters in old.items()
        if parameters and not accepts_every_call(new[name] or [], parameters)
    }
    assert changed == {}


@pytest.mark.parametrize("what", ["ancestors", "settings", "flags", "routes", "permissions"])
def test_the_rest_remains(versions, what):
    old, new = (getattr(version, what)() for version in versions)
    assert old
    assert old - new == set()
