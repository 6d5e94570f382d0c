"""Check a built wheel: its contents, and that it takes a lock where it is installed.

python -m tests.wheel WHEEL PYTHON
"""

import subprocess
import sys
import zipfile

from tests.support.servers import RedisServer

TAKE_A_LOCK = """
import sys, django
from django.conf import settings
from django.core.management import call_command

settings.configure(
    INSTALLED_APPS=["django_distlock", "django_distlock.inventory"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    CACHES={"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": sys.argv[1]}},
)
django.setup()
call_command("migrate", verbosity=0)

from django_distlock import distlock, held_locks

with distlock("report", atomic=True):
    assert [held.name for held in held_locks()] == ["report"]
print("The installed wheel took a lock.")
"""


def main(wheel, python):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    tracked = set(
        subprocess.check_output(["git", "ls-files", "django_distlock"], text=True).split()
    )
    if packed != tracked:
        sys.exit(f"The wheel lacks {tracked - packed} and should not have {packed - tracked}.")
    with RedisServer() as server:
        subprocess.run([python, "-I", "-c", TAKE_A_LOCK, server.url], cwd=server.folder, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
