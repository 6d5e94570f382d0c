"""A small shop that runs on django-distlock. It is a Django project and its only app."""
