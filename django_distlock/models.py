from django.db import models

__all__: list[str] = []


class Fence(models.Model):
    """The lease that last entered ``atomic=True`` on a name. See ``orm/fence.py``."""

    digest = models.CharField(primary_key=True, max_length=64)
    token = models.BigIntegerField()
    owner = models.CharField(max_length=64)

    class Meta:
        db_table = "django_distlock_fence"
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest


class HeldLock(models.Model):
    """Has no table. It gives the locks in Redis an admin page and permissions."""

    class Meta:
        managed = False
        default_permissions = ("view",)
        permissions = [("force_release", "Can force-release a held lock")]

    def __str__(self) -> str:
        return "held lock"
