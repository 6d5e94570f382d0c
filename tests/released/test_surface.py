"""Programs written for the last release keep working."""

import inspect

import pytest
from django.contrib.admin import ModelAdmin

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


def is_as_djangos(name, new):
    """Whether it is a hook of `ModelAdmin` that the mixin inherits, or declares as Django does."""
    hook = getattr(ModelAdmin, name.removeprefix(".admin:LockedAdminMixin."), None)
    if not inspect.isfunction(hook):
        return False
    parameters = inspect.signature(hook).parameters.values()
    djangos = [
        (each.name, each.kind.name, None if each.default is each.empty else repr(each.default))
        for each in parameters
    ]
    return new.get(name, djangos) == djangos


def test_names_and_signatures_remain(bare_site):
    old, new = (bare_site[name].offers("names") for name in ("0.2", "new"))
    assert {":Lease.detach", "distlock().acquire", ".inventory.ledger:freeze"} <= old.keys()
    old = {name: parameters for name, parameters in old.items() if not is_as_djangos(name, new)}
    assert sorted(old.keys() - new.keys()) == []
    for name in ("options", ":force_release"):  # A default that the upgrade steps explain.
        old[name].remove(("scoped", "KEYWORD_ONLY", "True"))
        assert "scoped" in [parameter[0] for parameter in new[name]]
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
