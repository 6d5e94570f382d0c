"""Stored task results name this module, so the class cannot move."""

from django_distlock.exceptions import LockError


class DuplicateTask(LockError):
    """A twin is queued or running, and the task has ``on_duplicate="raise"``."""

    def __init__(self, task_name: str, task_id: str) -> None:
        super().__init__(task_name, task_id)
        self.task_name = task_name
        self.task_id = task_id

    def __str__(self) -> str:
        return f"{self.task_name} is already queued or running, as {self.task_id}."
