"""A program of its own, as monkey-patching must come before every other import."""

from gevent import monkey

if __name__ == "__main__":
    monkey.patch_all()

    import sys

    import gevent
    from django.conf import settings

    from django_distlock import distlock

    cache = {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": sys.argv[1]}
    settings.configure(CACHES={"default": cache})
    total = 0

    def add():
        global total
        for _ in range(10):
            with distlock("total", wait=None):
                seen = total
                gevent.sleep(0.001)
                total = seen + 1

    with distlock("long", ttl=1.5) as lease:
        gevent.joinall([gevent.spawn(add) for _ in range(20)], raise_error=True)
        gevent.sleep(3)
    print(f"total={total} lost={lease.lost}")
