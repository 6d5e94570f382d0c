from django.db import migrations, models

import django_distlock.inventory.fields


class Migration(migrations.Migration):
    dependencies = [
        ("distlock_inventory", "0001_initial"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="inventoryoperation",
            options={
                "base_manager_name": "objects",
                "verbose_name": "log entry",
                "verbose_name_plural": "log entries",
            },
        ),
        migrations.AddField(
            model_name="inventoryoperation",
            name="counted",
            field=models.BigIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="inventoryoperation",
            name="reason",
            field=django_distlock.inventory.fields.ExactCharField(
                blank=True, db_default="", default="", max_length=500
            ),
        ),
        migrations.AddField(
            model_name="inventoryoperation",
            name="user",
            field=django_distlock.inventory.fields.ExactCharField(
                blank=True, db_default="", default="", max_length=500
            ),
        ),
        migrations.AddField(
            model_name="inventoryoperation",
            name="user_id",
            field=django_distlock.inventory.fields.ExactCharField(
                blank=True, db_default="", default="", max_length=200, verbose_name="user ID"
            ),
        ),
        migrations.AlterField(
            model_name="inventoryoperation",
            name="kind",
            field=models.CharField(
                choices=[
                    ("restock", "Restock"),
                    ("freeze", "Freeze"),
                    ("deduct", "Deduct"),
                    ("unfreeze", "Unfreeze"),
                    ("expire", "Expire"),
                    ("refund", "Refund"),
                    ("amend", "Amend"),
                    ("extend", "Extend"),
                    ("scrap", "Scrap"),
                    ("transfer", "Transfer"),
                    ("count", "Count"),
                ],
                max_length=10,
            ),
        ),
    ]
