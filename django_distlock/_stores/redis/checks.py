"""What ``check --deploy`` says about the locks' Redis."""

import re
import secrets
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core import checks
from django.core.cache import DEFAULT_CACHE_ALIAS
from redis import ResponseError

from django_distlock._conf import Config
from django_distlock._stores.redis.layout import BUCKETS
from django_distlock._stores.redis.settings import Database, Server, databases_of, server_of_cache
from django_distlock._stores.redis.topology import FAILURES, Connection, Topology

Messages = list[checks.CheckMessage]

_PATIENCE = 2.0


def check(config: Config, server: Server, topology: Topology) -> Messages:
    ours = databases_of(server)
    caches = _cache_databases(config.cache)
    messages: Messages = []
    if sharers := [alias for alias, theirs in caches.items() if theirs & ours]:
        message = (
            f"Locks share a Redis database with the cache {', '.join(map(repr, sharers))}, "
            "so whatever flushes that database frees every lock."
        )
        hint = 'Point DISTLOCK["CACHE"] at an alias of its own, with another database or server.'
        messages.append(checks.Warning(message, hint=hint, id="distlock.W002"))
    neighbours = {
        number
        for theirs in caches.values()
        for address, number in theirs - ours
        if address in dict(ours)
    }
    try:
        for node in {topology.locate(bucket) for bucket in range(BUCKETS)}:
            connection = topology.connect(node, _PATIENCE)
            try:
                found = _check_eviction(connection)
                found += _check_select(connection, config.prefix, neighbours)
                messages += [message for message in found if message not in messages]
            finally:
                connection.disconnect()
    except FAILURES as error:
        # No warning, as deployment checks often run where Redis cannot be reached.
        message = f"Redis could not be asked for its maxmemory-policy: {error}"
        hint = "Run this check where the locks' Redis can be reached."
        messages.append(checks.Info(message, hint=hint, id="distlock.I001"))
    return messages


def _check_eviction(connection: Connection) -> Messages:
    """Silent where the server hides its policy, as managed services and ACLs may."""
    for command in (("INFO", "memory"), ("CONFIG", "GET", "maxmemory-policy")):
        with suppress(ResponseError):
            reply = repr(_ask(connection, *command))  # A text or a list.
            if "noeviction" in reply:
                break
            if policy := re.search(r"(allkeys|volatile)-[a-z]+", reply):
                message = (
                    f"Redis has maxmemory-policy {policy[0]}, so it may drop a held lock "
                    "when its memory is full."
                )
                hint = (
                    "Set maxmemory-policy to noeviction. If it cannot be set, keep locks on a "
                    "server that holds nothing else, watch evicted_keys, and silence this check."
                )
                return [checks.Warning(message, hint=hint, id="distlock.W003")]
    return []


def _check_select(connection: Connection, prefix: str, neighbours: set[int]) -> Messages:
    """Some services accept SELECT and have one database. A key written here then shows there."""
    if not neighbours:
        return []
    key = f"{prefix}:probe:{secrets.token_hex(8)}"
    with suppress(ResponseError):
        _ask(connection, "SET", key, "", "PX", 5000)
        _ask(connection, "SELECT", min(neighbours))
        if _ask(connection, "DEL", key):
            message = (
                "This Redis ignores database numbers, so locks share a database with the cache, "
                "and whatever flushes that frees every lock."
            )
            hint = "Keep locks on a server of their own."
            return [checks.Warning(message, hint=hint, id="distlock.W004")]
    return []


def _ask(connection: Connection, *command: object) -> Any:
    connection.send_command(*command)
    return connection.read_response()


def _cache_databases(own_alias: str | None) -> dict[str, set[Database]]:
    """The Redis databases that are used for caching. Other backends name none."""
    caching = {DEFAULT_CACHE_ALIAS, settings.CACHE_MIDDLEWARE_ALIAS, settings.SESSION_CACHE_ALIAS}
    aliases = [alias for alias in settings.CACHES if alias != own_alias or alias in caching]
    return {alias: databases_of(server_of_cache(alias)) for alias in aliases}
