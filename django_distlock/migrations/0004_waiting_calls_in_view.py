import json

from django.db import migrations, models


def note_arguments(apps, schema_editor):  # type: ignore[no-untyped-def]
    """Of the calls that wait already. No other format than JSON is safe to open here."""
    calls = apps.get_model("django_distlock", "WaitingCall")._base_manager
    calls = calls.using(schema_editor.connection.alias)
    for row in calls.filter(line__gt="", content_type="application/json").iterator(100):
        try:
            options = json.loads(bytes(row.body))[2]
        except (ValueError, LookupError):
            continue
        parts = (options.get("argsrepr"), options.get("kwargsrepr"))
        call = " ".join(str(part) for part in parts if part not in (None, "()", "[]", "{}"))
        calls.filter(id=row.id).update(
            call=call[:200].encode(errors="replace").decode().replace("\0", "")
        )


class Migration(migrations.Migration):
    dependencies = [
        ("django_distlock", "0003_once_record_function"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="waitingcall",
            options={
                "base_manager_name": "dumped",
                "default_manager_name": "dumped",
                "default_permissions": ("view",),
                "permissions": [("cancel_waitingcall", "Can cancel a waiting call")],
            },
        ),
        migrations.AlterModelManagers(
            name="waitingcall",
            managers=[
                ("dumped", models.Manager()),
            ],
        ),
        migrations.AddField(
            model_name="waitingcall",
            name="burst",
            field=models.CharField(max_length=64, null=True, unique=True),
        ),
        migrations.AddField(
            model_name="waitingcall",
            name="call",
            field=models.CharField(db_default="", max_length=255),
        ),
        migrations.AddField(
            model_name="waitingcall",
            name="rate",
            field=models.CharField(db_default="", max_length=255),
        ),
        migrations.AddField(
            model_name="waitingcall",
            name="since",
            field=models.FloatField(null=True),
        ),
        migrations.AddIndex(
            model_name="waitingcall",
            index=models.Index(fields=["line", "run", "id"], name="distlock_waiting_twins"),
        ),
        migrations.AddIndex(
            model_name="waitingcall",
            index=models.Index(fields=["line", "rate"], name="distlock_waiting_rate"),
        ),
        migrations.RunPython(
            note_arguments, migrations.RunPython.noop, hints={"model_name": "waitingcall"}
        ),
    ]
