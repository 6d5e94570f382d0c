"""A lock stops overlap. These stop repetition."""

from django_distlock.once._functions import once
from django_distlock.once._views import idempotent

__all__ = ["idempotent", "once"]
