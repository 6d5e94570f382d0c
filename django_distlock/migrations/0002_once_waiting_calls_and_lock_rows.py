from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_distlock", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="LockRow",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("version", models.BigIntegerField()),
                ("state", models.TextField()),
                ("listing", models.TextField()),
                ("held_until", models.BigIntegerField()),
                ("keep_until", models.BigIntegerField(db_index=True)),
            ],
            options={
                "db_table": "django_distlock_lockrow",
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="OnceRecord",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("result", models.TextField()),
                ("expires_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "db_table": "django_distlock_once",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="WaitingCall",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=64, unique=True)),
                ("task_name", models.CharField(max_length=255)),
                ("task_id", models.TextField()),
                ("identity", models.TextField()),
                ("line", models.CharField(max_length=255)),
                ("run", models.CharField(max_length=255)),
                ("limit", models.PositiveIntegerField()),
                ("body", models.BinaryField()),
                ("content_type", models.CharField(max_length=255)),
                ("content_encoding", models.CharField(max_length=255)),
                ("wakings", models.PositiveIntegerField(default=0)),
                ("ticket", models.CharField(default="", max_length=32)),
                ("wake_after", models.FloatField(default=0)),
                ("forget_after", models.FloatField(null=True)),
            ],
            options={
                "db_table": "django_distlock_waiting_call",
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["line", "id"], name="distlock_waiting_line"),
                    models.Index(fields=["run", "line"], name="distlock_waiting_run"),
                    models.Index(fields=["forget_after"], name="distlock_waiting_forget"),
                ],
            },
        ),
    ]
