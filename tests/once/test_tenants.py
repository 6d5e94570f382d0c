import json

from tests.support.remote import Remote


def test_under_django_tenants_each_schema_has_its_own_records(
    redis, database_server, django_db_blocker
):
    with django_db_blocker.unblock():
        database = database_server("postgresql").new_database()
    deployment = json.dumps({"database": database, "broker": redis.url, "locks": redis.url})
    variables = {"DJANGO_SETTINGS_MODULE": "tests.fit.tenants.settings", "DEPLOYMENT": deployment}
    with Remote("tests.once.tenants_program", **variables) as site:
        site.set_up("acme", "globex")
        for attempt, scope in enumerate([None, None, "tests.fit.tenants.scope.schema"]):
            site.use_scope(scope)
            for schema in ("acme", "globex"):
                assert site.call_both(schema, attempt) == {f"{schema} 0"}
