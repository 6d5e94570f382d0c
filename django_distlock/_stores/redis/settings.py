"""Reads where Redis is from a cache alias or a URL, and says it in django-redis's terms."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import redis
from django.conf import settings
from django.utils.module_loading import import_string

from django_distlock._conf import BadSetting, Config

_PLAIN = "django_redis.pool.ConnectionFactory"
_SENTINEL = "django_redis.pool.SentinelConnectionFactory"
_CLUSTER = "django_distlock.cluster.ConnectionFactory"

_VALKEY_SHARED = ("PASSWORD", "SOCKET_TIMEOUT", "SOCKET_CONNECT_TIMEOUT", "SENTINELS")
_FOR_THE_POOL_ALONE = ("timeout", "queue_class")
# A password may hold a separator, but not one that a scheme follows.
_BETWEEN = r"[;,](?=\s*\w+://)"

Database = tuple[object, int]  # A server, spelled one way, and a number.


class Server(NamedTuple):
    source: str  # The setting, for errors.
    urls: list[str]
    options: dict[str, Any]


def server_for(config: Config) -> Server:
    if config.cache is None:
        return _from_url(config)
    source = f"CACHES[{config.cache!r}]"
    params: dict[str, Any] | None = settings.CACHES.get(config.cache)
    if params is None:
        raise _unfit(f'DISTLOCK["CACHE"] is {config.cache!r}, which is not in CACHES.')
    try:
        options = _translate(source, params["BACKEND"], params.get("OPTIONS", {}))
    except (ImportError, KeyError) as error:
        raise _unfit(f"{source} cannot be loaded: {error!r}") from error
    if not params.get("LOCATION"):
        raise _unfit(f"{source} has no LOCATION.")
    return Server(source, urls_in(params["LOCATION"]), options)


def server_of_cache(alias: str) -> Server:
    """Of any backend, as it is written. One that is not Redis has no databases."""
    params: dict[str, Any] = settings.CACHES.get(alias, {})
    return Server(alias, urls_in(params.get("LOCATION", "")), params.get("OPTIONS", {}))


def databases_of(server: Server) -> set[Database]:
    databases, options = set(), server.options
    for url in server.urls:
        with suppress(ValueError):
            in_url = redis.ConnectionPool.from_url(url).connection_kwargs
            parts = options | options.get("CONNECTION_POOL_KWARGS", {}) | in_url
            host = parts.get("host", "localhost")
            host = "localhost" if host in ("127.0.0.1", "::1") else host
            # Under Sentinel the host is a service's name, which only its own sentinels know.
            sentinels = [tuple(each) for each in options.get("SENTINELS", ())]
            for via in sentinels or [parts.get("port", 6379)]:
                databases.add((parts.get("path") or (host, via), int(parts.get("db", 0))))
    return databases


def urls_in(location: Any) -> list[str]:
    """Valkey's schemes become Redis's."""
    urls = location if isinstance(location, (list, tuple)) else re.split(_BETWEEN, str(location))
    return [re.sub("^valkey(?=s?://)", "redis", str(url).strip()) for url in urls]


def _from_url(config: Config) -> Server:
    source, options = 'DISTLOCK["URL"]', config.options
    if stray := [key for key in options if not str(key).isupper()]:  # It would be ignored.
        message = f'DISTLOCK["OPTIONS"] takes django-redis\'s options, and {stray[0]!r} is not one.'
        hint = 'Put redis-py\'s own arguments under "CONNECTION_POOL_KWARGS".'
        raise BadSetting(message, hint, "distlock.E003")
    _refuse_sharding(source, options)
    factory = _SENTINEL if options.get("SENTINELS") else _PLAIN
    return Server(source, urls_in(config.url), {"CONNECTION_FACTORY": factory} | options)


def _translate(source: str, backend: str, options: dict[str, Any]) -> dict[str, Any]:
    ancestry = _ancestry(backend)
    if "django.core.cache.backends.redis.RedisCache" in ancestry:
        return _from_django(options)
    _refuse_sharding(source, options)
    if "django_redis.cache.RedisCache" in ancestry:
        return options
    if "django_valkey.base.BaseValkeyCache" in ancestry:
        return _from_valkey(source, options, any("cluster_cache" in path for path in ancestry))
    raise _unfit(f"Locks need Redis or Valkey, but {source} uses {backend}.")


def _from_django(options: dict[str, Any]) -> dict[str, Any]:
    pool = options.get("pool_class") or redis.ConnectionPool
    own = ("serializer", "pool_class", "parser_class")
    return {
        "CONNECTION_FACTORY": _PLAIN,
        "CONNECTION_POOL_CLASS": pool if isinstance(pool, str) else _path_of(pool),
        "CONNECTION_POOL_KWARGS": {key: options[key] for key in options if key not in own},
    }


def _from_valkey(source: str, options: dict[str, Any], is_cluster: bool) -> dict[str, Any]:
    """valkey-py takes redis-py's arguments, but its classes are its own."""
    default = getattr(settings, "DJANGO_VALKEY_CONNECTION_FACTORY", "")
    factory = options.get("CONNECTION_FACTORY") or default
    if factory and not factory.startswith("django_valkey."):
        raise _unfit(f"{source} connects through {factory}, which locks cannot follow.")
    given = options.get("BASE_CLIENT_KWARGS" if is_cluster else "CONNECTION_POOL_KWARGS", {})
    arguments = {key: given[key] for key in given if key not in _FOR_THE_POOL_ALONE}
    if kind := arguments.get("connection_class"):
        arguments["connection_class"] = getattr(redis, kind.__name__, kind)
    factory = _CLUSTER if is_cluster else _SENTINEL if options.get("SENTINELS") else _PLAIN
    return {key: options[key] for key in _VALKEY_SHARED if key in options} | {
        "CONNECTION_FACTORY": factory,
        "CONNECTION_POOL_KWARGS": arguments,
        "SENTINEL_KWARGS": options.get("SENTINEL_KWARGS"),
    }


def _refuse_sharding(source: str, options: dict[str, Any]) -> None:
    client = options.get("CLIENT_CLASS")
    if client and any(path.endswith(".ShardClient") for path in _ancestry(client)):
        raise _unfit(
            f"{source} uses ShardClient, which moves a key when its list of servers "
            "changes, so two processes could hold one lock. Use one server, Sentinel, or Redis "
            f'Cluster with "CONNECTION_FACTORY": "{_CLUSTER}".'
        )


def _ancestry(path: str) -> list[str]:
    """By name, so that no library has to be imported to compare with."""
    return [_path_of(base) for base in import_string(path).__mro__]


def _path_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _unfit(message: str) -> BadSetting:
    hint = (
        'Set DISTLOCK["CACHE"] to an alias of django-redis, Django\'s RedisCache or django-valkey, '
        'or give the address as DISTLOCK["URL"].'
    )
    return BadSetting(message, hint, "distlock.E002")
