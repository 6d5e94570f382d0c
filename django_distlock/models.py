from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from django.db import Error, connections, models, router, transaction

from django_distlock._support.database_time import EpochNow

__all__: list[str] = []


class _NoRows(models.Manager[models.Model]):
    def get_queryset(self) -> models.QuerySet[models.Model]:
        return super().get_queryset().none()


class Fence(models.Model):
    """The last lease to enter ``atomic=True`` on a name. See ``_lock/transactions/fence.py``."""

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
    # A default in the database, since processes on 0.2 insert rows without it.
    function = models.CharField(max_length=255, db_default="")

    class Meta:
        db_table = "django_distlock_once"
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest


class WaitingCall(models.Model):
    """A task's call that waits for its turn, or lately did. See ``celery/_backlog.py``."""

    # How a line's name begins, by what its calls wait for.
    LINES = {
        "limit": "task-limit:",
        "twin": "task:",
        "rate": "task-rate:",
        "debounce": "task-burst:",
        "sending": "task-commit:",
    }

    key = models.CharField(max_length=64, unique=True)  # The same for each copy of its message.
    task_name = models.CharField(max_length=255)
    task_id = models.TextField()
    identity = models.TextField()
    # Lock names. They are emptied when the wait ends, as is the body.
    line = models.CharField(max_length=255)
    run = models.CharField(max_length=255)
    limit = models.PositiveIntegerField()  # 0 is none.
    body = models.BinaryField()
    content_type = models.CharField(max_length=255)
    content_encoding = models.CharField(max_length=255)
    wakings = models.PositiveIntegerField(default=0)  # Copies sent since it last had to wait.
    ticket = models.CharField(max_length=32, default="")  # Of the copy that ended the wait.
    # Seconds since the epoch, on the database's clock.
    wake_after = models.FloatField(default=0)
    forget_after = models.FloatField(null=True)
    # Processes on 0.2 insert rows without these.
    since = models.FloatField(null=True)
    call = models.CharField(max_length=255, db_default="")  # Its arguments, as Celery masks them.
    rate = models.CharField(max_length=255, db_default="")
    # Set while twins can join it.
    burst = models.CharField(max_length=64, null=True, unique=True)  # noqa: DJ001

    objects = models.Manager["WaitingCall"]()
    dumped = _NoRows()  # Or the calls would run in every copy of the database.

    class Meta:
        db_table = "django_distlock_waiting_call"
        base_manager_name = default_manager_name = "dumped"
        default_permissions = ("view",)
        permissions = [("cancel_waitingcall", "Can cancel a waiting call")]
        indexes = [
            models.Index(fields=["line", "id"], name="distlock_waiting_line"),
            models.Index(fields=["line", "run", "id"], name="distlock_waiting_twins"),
            models.Index(fields=["line", "rate"], name="distlock_waiting_rate"),
            models.Index(fields=["run", "line"], name="distlock_waiting_run"),
            models.Index(fields=["forget_after"], name="distlock_waiting_forget"),
        ]

    def __str__(self) -> str:
        return f"{self.task_name}[{self.task_id}]"

    # These are here because the admin and the commands must work without Celery.

    @property
    def waits_for(self) -> str:
        return next((what for what, start in self.LINES.items() if self.line.startswith(start)), "")

    @property
    def is_cancelled(self) -> bool:
        return self.ticket.startswith("cancelled")

    @classmethod
    def waiting(cls) -> "models.QuerySet[WaitingCall]":
        return cls.objects.using(router.db_for_write(cls)).filter(line__gt="", ticket="")

    @classmethod
    def count_by_line(cls, **where: object) -> dict[str, int]:
        """How many calls wait for each lock. Empty if the table cannot be read."""
        with cls._tolerating_failure():
            waiting = cls.waiting().filter(**where).values_list("line")
            return dict(waiting.annotate(models.Count("id")))
        return {}

    @classmethod
    def count_up_to(cls, most: int) -> int:
        """0 if the table cannot be read."""
        with cls._tolerating_failure():
            return cls.waiting().order_by("line", "id")[:most].count()
        return 0

    @classmethod
    @contextmanager
    def _tolerating_failure(cls) -> Iterator[None]:
        """It must not break a request's transaction either."""
        using = router.db_for_write(cls)
        savepoint = transaction.atomic(using) if connections[using].in_atomic_block else None
        with suppress(Error), savepoint or nullcontext():
            yield

    @classmethod
    def delete_started(cls, using: str) -> int:
        """Delete the rows whose wait ended too long ago for a copy to matter, and count them."""
        old, deleted = cls.objects.using(using).filter(forget_after__lt=EpochNow()), 0
        while batch := list(old.values_list("id", flat=True)[:500]):
            deleted += old.filter(id__in=batch).delete()[0]
        return deleted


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
