"""Celery tasks whose twins never run at the same time. See docs/celery.md and docs/limits.md."""

from django_distlock.celery import _worker  # noqa: F401  This connects it to Celery's signals.
from django_distlock.celery.sending import DuplicateTask
from django_distlock.celery.task import UniqueTask, UniqueTaskMixin

__all__ = ["DuplicateTask", "UniqueTask", "UniqueTaskMixin"]
