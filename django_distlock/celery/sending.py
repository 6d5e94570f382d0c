"""The oldest stored results name ``DuplicateTask`` here."""

from django_distlock._unique.sending import DuplicateTask as DuplicateTask
