from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="HeldLock",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
            ],
            options={
                "permissions": [("force_release", "Can force-release a held lock")],
                "managed": False,
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Fence",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("token", models.BigIntegerField()),
                ("owner", models.CharField(max_length=64)),
            ],
            options={
                "db_table": "django_distlock_fence",
                "default_permissions": (),
            },
        ),
    ]
