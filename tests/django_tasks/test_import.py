import importlib
import sys

import django
import pytest

pytestmark = pytest.mark.oldest


def test_on_django_5_the_import_names_the_cause(monkeypatch):
    monkeypatch.setattr(django, "VERSION", min(django.VERSION, (5, 2, 99)))
    monkeypatch.delitem(sys.modules, "django_distlock.django_tasks", raising=False)
    with pytest.raises(ImportError, match=r"needs Django 6.*this is Django 5\.2.*Celery"):
        importlib.import_module("django_distlock.django_tasks")
