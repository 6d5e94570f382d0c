"""What a program may rely on, as the version that runs this offers it."""

import dataclasses
import inspect
import re
from importlib import import_module
from importlib.util import find_spec

from django.apps import apps
from django.contrib import admin
from django.core.management import get_commands, load_command_class

from django_distlock import distlock

MODULES = [
    "",
    ".admin",
    ".cache",
    ".celery",
    ".cluster",
    ".exceptions",
    ".inventory",
    ".inventory.exceptions",
    ".inventory.ledger",
    ".inventory.models",
    ".inventory.signals",
    ".middleware",
    ".once",
    ".orm",
    ".signals",
    ".testing",
]


def names():
    """Each public name, with its parameters if it is a function or a class of ours."""
    found = {}
    for path in MODULES:
        module = import_module(f"django_distlock{path}")
        for name in getattr(module, "__all__", None) or _defined_in(module):
            found |= _describe(f"{path}:{name}", getattr(module, name))
    found |= _describe("distlock()", distlock("name"))
    parser = import_module(type(distlock).__module__).distlock_options
    return found | _describe("options", parser)


def ancestors():
    """What an `except` clause catches."""
    modules = [import_module(f"django_distlock{path}") for path in MODULES]
    kinds = [each for module in modules for each in vars(module).values() if inspect.isclass(each)]
    errors = [kind for kind in kinds if issubclass(kind, Exception) and _is_ours(kind)]
    return {f"{kind.__name__} is a {base.__name__}" for kind in errors for base in kind.__mro__}


def settings():
    home = find_spec("django_distlock._conf") or find_spec("django_distlock.conf")  # In 0.2.
    conf = import_module(home.name)
    return {f"{key}={value!r}" for key, value in conf.DEFAULTS.items()}


def flags():
    found = set()
    for name, app in get_commands().items():
        if app.startswith("django_distlock"):
            found.update(_flags(name, load_command_class(app, name).create_parser("", name)))
    return found


def routes():
    pages = [page for model, page in admin.site._registry.items() if _is_ours(model)]
    return {f"{url.name} at {url.pattern}" for page in pages for url in page.urls if url.name}


def permissions():
    options = [model._meta for model in apps.get_models() if _is_ours(model)]
    return {
        f"{each.label_lower} {name}"
        for each in options
        for name in [*each.default_permissions, *dict(each.permissions)]
    }


def _flags(command, parser):
    yield command
    for action in parser._actions:
        yield from (f"{command} {flag}" for flag in action.option_strings)
        for name, child in action.choices.items() if isinstance(action.choices, dict) else ():
            yield from _flags(f"{command} {name}", child)


def _defined_in(module):
    public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    return [name for name, value in public.items() if _home(value) == module.__name__]


def _home(value):
    return str(getattr(value, "__module__", ""))


def _is_ours(value):
    return _home(value).startswith("django_distlock")


def _describe(name, value):
    found = {name: _parameters(value)}
    kind = value if inspect.isclass(value) else type(value)
    for base in filter(_is_ours, kind.__mro__):
        members = [*vars(base), *(f.name for f in _fields(base))]
        for member in (member for member in members if not member.startswith("_")):
            found[f"{name}.{member}"] = _parameters(inspect.getattr_static(kind, member, None))
    return found


def _fields(kind):
    return dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()


def _parameters(value):
    if inspect.isclass(value) and issubclass(value, Exception):
        value = value.__init__
    if not (inspect.isfunction(value) and _is_ours(value)):
        return None
    return [
        (each.name, each.kind.name, None if each.default is each.empty else _text(each.default))
        for each in inspect.signature(value).parameters.values()
    ]


def _text(default):
    return re.sub(r" at 0x\w+", "", repr(default))
