from django.db import models

__all__: list[str] = []


class Fence(models.Model):
    """The lease that last entered ``atomic=True`` on a name. See ``_transactions/fence.py``."""

    digest = models.CharField(primary_key=True, max_length=64)
    token = models.BigIntegerField()
    owner = models.CharField(max_length=64)

    class Meta:
        db_table = "django_distlock_fence"
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest


class OnceRecord(models.Model):
    """Work that has been done, and its result. See ``once/_records.py``."""

    digest = models.CharField(primary_key=True, max_length=64)
    # Not a JSONField: PostgreSQL's refuses a NUL character, and reorders an object's keys.
    result = models.TextField()
    expires_at = models.DateTimeField(db_index=True)

    class Meta:
        db_table = "django_distlock_once"
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest


class _NoRows(models.Manager[models.Model]):
    def get_queryset(self) -> models.QuerySet[models.Model]:
        return super().get_queryset().none()


class LockRow(models.Model):
    """The database store's table. See ``_stores/database/rows.py``.

    The ORM sees no rows, so that no dump or fixture brings old leases back.
    """

    digest = models.CharField(primary_key=True, max_length=64)
    version = models.BigIntegerField()
    state = models.TextField()
    listing = models.TextField()
    held_until = models.BigIntegerField()
    keep_until = models.BigIntegerField(db_index=True)

    objects = _NoRows()

    class Meta:
        db_table = "django_distlock_lockrow"
        base_manager_name = "objects"
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest


class HeldLock(models.Model):
    """Has no table. It gives the locks an admin page and permissions.

    Django's commands visit every model, so it has no rows to dump and no sequence to reset.
    """

    id = models.CharField(primary_key=True, max_length=1)

    objects = _NoRows()

    class Meta:
        managed = False
        default_permissions = ("view",)
        permissions = [("force_release", "Can force-release a held lock")]

    def __str__(self) -> str:
        return "held lock"


HeldLock._meta.base_manager_name = "objects"  # For dumpdata --all. In Meta it needs a migration.
