"""Programs written for the last release keep working."""

import pytest

pytestmark = pytest.mark.xdist_group("released")


def accepts_every_call(new, old):
    """Each parameter keeps its name, place and default, and any new one is optional."""
    in_order = [parameter for parameter in old if "POSITIONAL" in parameter[1]]
    added = [parameter for parameter in new if parameter not in old]
    return (
        new[: len(in_order)] == in_order
        and all(parameter in new for parameter in old)
        and all(default or kind.startswith("VAR_") for _, kind, default in added)
    )


def test_names_and_signatures_remain(bare_site):
    old, new = (bare_site[name].offers("names") for name in ("0.2", "new"))
    assert {":Lease.detach", "distlock().acquire", ".inventory.ledger:freeze"} <= old.keys()
    assert sorted(old.keys() - new.keys()) == []
    changed = {
        name: (parameters, new[name])
        for name, parameters in old.items()
        if parameters and not accepts_every_call(new[name] or [], parameters)
    }
    assert changed == {}


@pytest.mark.parametrize("what", ["ancestors", "settings", "flags", "routes", "permissions"])
def test_the_rest_remains(bare_site, what):
    old, new = (bare_site[name].offers(what) for name in ("0.2", "new"))
    assert old
    assert old - new == set()
