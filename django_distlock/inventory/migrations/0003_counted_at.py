from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("distlock_inventory", "0002_order_life"),
    ]

    operations = [
        migrations.AddField(
            model_name="inventoryoperation",
            name="counted_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
    ]
