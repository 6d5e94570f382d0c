from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_distlock", "0002_once_waiting_calls_and_lock_rows"),
    ]

    operations = [
        migrations.AddField(
            model_name="oncerecord",
            name="function",
            field=models.CharField(db_default="", max_length=255),
        ),
    ]
