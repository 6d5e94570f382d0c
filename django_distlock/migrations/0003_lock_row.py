from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_distlock", "0002_once_record"),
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
    ]
