from django.db import models


class Invoice(models.Model):
    receipts = models.IntegerField(default=0)

    def __str__(self):
        return f"Invoice {self.pk}"
