"""Unique tasks for ``django.tasks``, on Django 6. See docs/django-tasks.md."""

from django_distlock._unique.sending import DuplicateTask
from django_distlock.django_tasks._decorator import unique_task

__all__ = ["DuplicateTask", "unique_task"]
