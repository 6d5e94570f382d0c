"""What makes calls of a task twins, and keeps them apart, whatever the task queue."""
