import datetime

import django.db.models.deletion
import django.db.models.expressions
import django.db.models.functions.comparison
from django.db import migrations, models

import django_distlock.inventory.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Inventory",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "sku",
                    django_distlock.inventory.fields.ExactCharField(
                        max_length=200, verbose_name="SKU"
                    ),
                ),
                (
                    "store",
                    django_distlock.inventory.fields.ExactCharField(
                        blank=True, default="", max_length=200
                    ),
                ),
                ("date", models.DateField(blank=True, null=True)),
                (
                    "date_key",
                    models.GeneratedField(
                        db_persist=True,
                        expression=django.db.models.functions.comparison.Coalesce(
                            "date", models.Value(datetime.date(1, 1, 1))
                        ),
                        output_field=models.DateField(),
                    ),
                ),
                ("quantity", models.BigIntegerField(default=0, editable=False)),
                ("available", models.BigIntegerField(default=0, editable=False)),
                ("frozen", models.BigIntegerField(default=0, editable=False)),
                ("used", models.BigIntegerField(default=0, editable=False)),
            ],
            options={
                "verbose_name": "stock item",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("sku", "store", "date_key"), name="distlock_inventory_unique"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("available__gte", 0), ("frozen__gte", 0), ("used__gte", 0)
                        ),
                        name="distlock_inventory_not_negative",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            (
                                "quantity",
                                django.db.models.expressions.CombinedExpression(
                                    django.db.models.expressions.CombinedExpression(
                                        models.F("available"), "+", models.F("frozen")
                                    ),
                                    "+",
                                    models.F("used"),
                                ),
                            )
                        ),
                        name="distlock_inventory_adds_up",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Reservation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "reference",
                    django_distlock.inventory.fields.ExactCharField(max_length=200, unique=True),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("frozen", "Frozen"),
                            ("deducted", "Deducted"),
                            ("refunded", "Refunded"),
                            ("unfrozen", "Unfrozen"),
                            ("expired", "Expired"),
                        ],
                        max_length=10,
                    ),
                ),
                ("created_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
            ],
            options={
                "indexes": [
                    models.Index(fields=["state", "expires_at"], name="distlock_reservation_due")
                ],
            },
        ),
        migrations.CreateModel(
            name="InventoryOperation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("restock", "Restock"),
                            ("freeze", "Freeze"),
                            ("deduct", "Deduct"),
                            ("unfreeze", "Unfreeze"),
                            ("expire", "Expire"),
                            ("refund", "Refund"),
                        ],
                        max_length=10,
                    ),
                ),
                ("quantity", models.BigIntegerField()),
                (
                    "reference",
                    django_distlock.inventory.fields.ExactCharField(
                        blank=True, default="", max_length=200
                    ),
                ),
                ("created_at", models.DateTimeField()),
                (
                    "inventory",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="operations",
                        to="distlock_inventory.inventory",
                    ),
                ),
                (
                    "reservation",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="operations",
                        to="distlock_inventory.reservation",
                    ),
                ),
            ],
            options={
                "verbose_name": "log entry",
                "verbose_name_plural": "log",
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(fields=["inventory", "reference"], name="distlock_operation_stock")
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("reservation", "kind", "reference", "inventory"),
                        name="distlock_operation_once",
                    )
                ],
            },
        ),
    ]
