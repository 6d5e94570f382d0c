"""Unique tasks for ``django.tasks``, on Django 6. See docs/django-tasks.md."""

import django

if django.VERSION < (6, 0):
    raise ImportError(
        f"unique_task needs Django 6, which added django.tasks, and this is Django "
        f"{django.VERSION[0]}.{django.VERSION[1]}. For Celery, use django_distlock.celery."
    )

from django_distlock._unique.sending import DuplicateTask
from django_distlock.django_tasks._decorator import unique_task

__all__ = ["DuplicateTask", "unique_task"]
