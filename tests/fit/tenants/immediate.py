from django_distlock.django_tasks import unique_task

runs = []


@unique_task
async def count():
    runs.append(len(runs) + 1)
