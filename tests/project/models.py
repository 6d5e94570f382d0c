import uuid

from django.db import models


class Named(models.Model):
    class Meta:
        abstract = True

    def __str__(self):
        return f"{type(self).__name__} {self.pk}"


class Account(Named):
    balance = models.IntegerField(default=0)


class AccountProxy(Account):
    class Meta:
        proxy = True


class Savings(Account):
    pass


class JuniorSavings(Savings):
    pass


class Card(Account):
    """A child whose own key differs from its parent's."""

    number = models.CharField(primary_key=True, max_length=20)
    account = models.OneToOneField(Account, models.CASCADE, parent_link=True)


class Transfer(Named):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    source = models.ForeignKey(Account, models.CASCADE, related_name="+")
    target = models.ForeignKey(Account, models.CASCADE, related_name="+")
    amount = models.IntegerField()


class Seat(Named):
    pk = models.CompositePrimaryKey("hall", "place")
    hall = models.CharField(max_length=20)
    place = models.CharField(max_length=20)


class Rate(Named):
    pk = models.CompositePrimaryKey("percent", "since")
    percent = models.DecimalField(max_digits=5, decimal_places=2)
    since = models.DateTimeField()
