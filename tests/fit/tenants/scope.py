from django.db import connection


def schema():
    return connection.schema_name


def region():
    return "europe"
