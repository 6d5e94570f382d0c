"""The same project, where django-unfold shows two variants at a time."""

from tests.editing.program import *  # noqa: F403
from tests.editing.site import Variants

Variants.per_page, Variants.ordering = 2, ["pk"]
