"""Where leases and queues are kept. Only this module knows which stores there are."""

from django_distlock._conf import BadSetting, Config, get_config
from django_distlock._patches.redis import LockKeys
from django_distlock._stores.base import Store
from django_distlock._support.clock import REAL_TIME, Clock


def open_store(config: Config) -> Store:
    """Connects to nothing. A store's libraries are imported only if it is the one in use."""
    if config.database is not None:
        from django_distlock._stores.database import DatabaseStore, tables

        return DatabaseStore(tables.table_for(config.database), config.prefix)
    try:
        from django_distlock._stores.redis import RedisStore
    except ImportError as error:
        message = f"Locks on Redis need django-redis and redis-py: {error}."
        hint = 'Install django-redis, or set DISTLOCK = {"DATABASE": "default"}.'
        raise BadSetting(message, hint, "distlock.E002") from error
    return RedisStore(config)


def lock_keys_beside(cache_alias: str) -> LockKeys | None:
    """What clearing that cache must spare. None if locks are not on Redis."""
    try:
        return open_store(get_config()).keys_beside(cache_alias)
    except BadSetting:  # No lock can be taken, and the system checks say why.
        return None


def open_memory_store(clock: Clock = REAL_TIME) -> Store:
    """An empty store that only this process sees."""
    from django_distlock._stores.database import DatabaseStore
    from django_distlock._stores.database.tables.memory import MemoryTable

    return DatabaseStore(MemoryTable(clock), "memory")
