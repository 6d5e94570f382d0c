"""What an operator sees and does alike in the admin and in a terminal. It needs no Celery."""
