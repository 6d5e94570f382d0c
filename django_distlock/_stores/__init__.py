"""Where leases and queues are kept. Only this module knows which stores there are."""

from django_distlock._stores.base import Store
from django_distlock.conf import BadSetting, Config


def open_store(config: Config) -> Store:
    """Connects to nothing. A store's libraries are imported only if it is the one in use."""
    try:
        from django_distlock._stores.redis import RedisStore
    except ImportError as error:
        message = f"Locks on Redis need django-redis and redis-py: {error}."
        raise BadSetting(message, "Install django-redis.", "distlock.E002") from error
    return RedisStore(config)
