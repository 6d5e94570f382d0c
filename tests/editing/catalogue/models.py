from django.db import models
from simple_history.models import HistoricalRecords

from django_distlock.orm import require_lock


class Named(models.Model):
    name = models.CharField(max_length=50)

    class Meta:
        abstract = True

    def __str__(self):
        return self.name


@require_lock
class Product(Named):
    price = models.IntegerField(default=1)
    picture = models.CharField(
        max_length=10, default="mug", choices={name: name for name in ("mug", "lamp", "clock")}
    )
    tags = models.JSONField(default=list, blank=True)
    manual = models.FileField(blank=True)
    history = HistoricalRecords()


@require_lock
class Variant(Named):
    product = models.ForeignKey(Product, models.CASCADE)


@require_lock
class Part(Named):
    variant = models.ForeignKey(Variant, models.CASCADE)
    count = models.IntegerField(default=1)
