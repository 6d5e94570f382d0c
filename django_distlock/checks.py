"""System checks. Only ``check_eviction_policy`` connects to Redis, and only under --deploy."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

from django.conf import settings
from django.core import checks
from django.core.cache import DEFAULT_CACHE_ALIAS
from django.core.exceptions import ImproperlyConfigured
from django.urls import URLPattern, URLResolver, get_resolver
from django.utils.module_loading import import_string
from redis import ConnectionPool, ResponseError

from django_distlock.conf import get_config
from django_distlock.middleware import LockErrorMiddleware
from django_distlock.store.base import get_store
from django_distlock.store.layout import BUCKETS, Layout
from django_distlock.store.topology import FAILURES, Topology, cache_settings, find_topology

__all__: list[str] = []

Messages = list[checks.CheckMessage]

_TAG = "distlock"
_PATIENCE = 2.0


@checks.register(_TAG)
def check_settings(**kwargs: Any) -> Messages:
    try:
        alias = get_config().cache
    except ImproperlyConfigured as error:
        hint = "Correct the DISTLOCK setting, or leave the key out to use its default."
        return [checks.Error(str(error), hint=hint, id="distlock.E001")]
    try:
        cache_settings(alias)
    except (ImproperlyConfigured, ImportError, KeyError) as error:
        hint = (
            'Set DISTLOCK["CACHE"] to an alias with "BACKEND": "django_redis.cache.RedisCache" '
            "and the LOCATION of one server, a Sentinel service or a Cluster node."
        )
        is_explained = isinstance(error, ImproperlyConfigured)
        message = str(error) if is_explained else f"CACHES[{alias!r}] cannot be loaded: {error!r}"
        return [checks.Error(message, hint=hint, id="distlock.E002")]
    try:
        find_topology(alias, Layout(get_config().prefix))
    except (ImproperlyConfigured, ImportError, TypeError, ValueError) as error:
        message = f"CACHES[{alias!r}] does not describe a connection: {error}"
        hint = "Correct its LOCATION and OPTIONS, which are django-redis's."
        return [checks.Error(message, hint=hint, id="distlock.E003")]
    return []


@checks.register(_TAG, checks.Tags.urls)
def check_middleware(**kwargs: Any) -> Messages:
    if not getattr(settings, "ROOT_URLCONF", None) or any(map(_is_ours, settings.MIDDLEWARE)):
        return []
    patterns = _flatten(get_resolver().url_patterns)
    views = sorted({pattern.lookup_str for pattern in patterns if _raises_busy(pattern.callback)})
    if not views:
        return []
    message = f"A busy lock will give a server error in these views: {', '.join(views)}."
    hint = 'Add "django_distlock.middleware.LockErrorMiddleware" to MIDDLEWARE, or pass on_busy=.'
    return [checks.Warning(message, hint=hint, id="distlock.W001")]


@checks.register(_TAG, checks.Tags.caches, deploy=True)
def check_own_database(**kwargs: Any) -> Messages:
    if check_settings():
        return []
    ours = get_config().cache
    caching = {DEFAULT_CACHE_ALIAS, settings.CACHE_MIDDLEWARE_ALIAS, settings.SESSION_CACHE_ALIAS}
    sharers = [
        alias
        for alias in settings.CACHES
        if (alias != ours or alias in caching) and _databases(alias) & _databases(ours)
    ]
    if not sharers:
        return []
    message = (
        f"Locks share a Redis database with the cache {', '.join(map(repr, sharers))}, "
        "so cache.clear() would free every lock."
    )
    hint = 'Point DISTLOCK["CACHE"] at an alias of its own, with another database or server.'
    return [checks.Warning(message, hint=hint, id="distlock.W002")]


@checks.register(_TAG, checks.Tags.caches, deploy=True)
def check_eviction_policy(**kwargs: Any) -> Messages:
    if check_settings():
        return []
    topology, policies = get_store().topology, set()
    messages: Messages = []
    try:
        for node in {topology.locate(bucket) for bucket in range(BUCKETS)}:
            policies.add(_eviction_policy(topology, node))
    except FAILURES as error:
        # No warning, as deployment checks often run where Redis cannot be reached.
        message = f"Redis could not be asked for its maxmemory-policy: {error}"
        hint = "Run this check where the locks' Redis can be reached."
        messages.append(checks.Info(message, hint=hint, id="distlock.I001"))
    finally:
        topology.close()
    if evicting := sorted(policies - {"", "noeviction"}):
        message = (
            f"Redis has maxmemory-policy {', '.join(evicting)}, so it may drop a held lock "
            "when its memory is full."
        )
        hint = "Set maxmemory-policy to noeviction, or keep locks on a server that has it."
        messages.append(checks.Warning(message, hint=hint, id="distlock.W003"))
    return messages


def _is_ours(path: str) -> bool:
    with suppress(ImportError):
        middleware = import_string(path)
        return isinstance(middleware, type) and issubclass(middleware, LockErrorMiddleware)
    return False


def _flatten(patterns: Iterable[object]) -> Iterator[URLPattern]:
    for pattern in patterns:
        if isinstance(pattern, URLResolver):
            yield from _flatten(pattern.url_patterns)
        elif isinstance(pattern, URLPattern):  # Django's own checks report anything else.
            yield pattern


def _raises_busy(view: Any) -> bool:
    candidates = [view.func if isinstance(view, partial) else view]
    # REST framework's view sets have only cls.
    if view_class := getattr(view, "view_class", None) or getattr(view, "cls", None):
        members = [member for base in view_class.__mro__ for member in vars(base).values()]
        methods = [member for member in members if type(member) is FunctionType]
        candidates += methods
        # Its @api_view keeps the function in a method's closure.
        for cell in (cell for method in methods for cell in method.__closure__ or ()):
            with suppress(ValueError):  # The cell is empty.
                if type(cell.cell_contents) is FunctionType:
                    candidates.append(cell.cell_contents)
    found = (getattr(candidate, "_distlock_options", None) for candidate in candidates)
    return any(options and not options.on_busy for options in found)


def _databases(alias: str) -> set[tuple[object, int]]:
    """The Redis databases that an alias names, spelled one way. Other backends name none."""
    params: dict[str, Any] = settings.CACHES[alias]
    options, location = params.get("OPTIONS", {}), params.get("LOCATION", "")
    databases = set()
    urls = location if isinstance(location, (list, tuple)) else re.split("[;,]", str(location))
    for url in urls:
        with suppress(ValueError):
            in_url = ConnectionPool.from_url(str(url)).connection_kwargs
            parts = options | options.get("CONNECTION_POOL_KWARGS", {}) | in_url
            host = parts.get("host", "localhost")
            host = "localhost" if host in ("127.0.0.1", "::1") else host
            # Under Sentinel the host is a service's name, which only its own sentinels know.
            sentinels = [tuple(each) for each in options.get("SENTINELS", ())]
            for via in sentinels or [parts.get("port", 6379)]:
                databases.add((parts.get("path") or (host, via), int(parts.get("db", 0))))
    return databases


def _eviction_policy(topology: Topology, node: object) -> str:
    """Empty where the server hides it, as managed services and ACLs may."""
    connection = topology.connect(node, _PATIENCE)
    try:
        for command in (("INFO", "memory"), ("CONFIG", "GET", "maxmemory-policy")):
            with suppress(ResponseError):
                connection.send_command(*command)
                # The replies are a text, a list or a map, by command and protocol.
                reply = repr(connection.read_response())
                if match := re.search(r"noeviction|(allkeys|volatile)-[a-z]+", reply):
                    return match[0]
        return ""
    finally:
        connection.disconnect()
