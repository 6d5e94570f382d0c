from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_distlock", "0001_initial"),
    ]

    operations = [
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
    ]
