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


class Coupon(Named):
    """MariaDB compares its key loosely."""

    code = models.CharField(primary_key=True, max_length=20)
    uses = models.IntegerField(default=0)


class Rate(Named):
    pk = models.CompositePrimaryKey("percent", "since")
    percent = models.DecimalField(max_digits=5, decimal_places=2)
    since = models.DateTimeField()


class Wallet(Named):
    """`tests/orm/guarded.py` puts this family, `Slot` and `Paragraph` under `require_lock`."""

    balance = models.IntegerField(default=0)
    owner = models.ForeignKey(Account, models.SET_NULL, null=True, related_name="wallets")


class WalletProxy(Wallet):
    class Meta:
        proxy = True


class LoggedWallet(Wallet):
    class Meta:
        proxy = True


class Purse(Wallet):
    coins = models.IntegerField(default=0)


class Voucher(Wallet):
    code = models.CharField(primary_key=True, max_length=20)
    wallet = models.OneToOneField(Wallet, models.CASCADE, parent_link=True)


class Slot(Named):
    pk = models.CompositePrimaryKey("day", "hour")
    day = models.IntegerField()
    hour = models.IntegerField()
    taken = models.BooleanField(default=False)


class Job(Named):
    state = models.CharField(max_length=10, default="new")
    runs = models.IntegerField(default=0)


class Article(Named):
    title = models.CharField(max_length=50)
    body = models.TextField(blank=True)
    price = models.DecimalField(max_digits=6, decimal_places=2, default=1)
    is_public = models.BooleanField(default=False)
    due = models.DateTimeField(null=True, blank=True)
    author = models.ForeignKey(Job, models.SET_NULL, null=True, blank=True, related_name="+")
    readers = models.ManyToManyField(Job, blank=True, related_name="+")
    extra = models.JSONField(default=dict, blank=True)
    scan = models.FileField(blank=True)


class Paragraph(Named):
    article = models.ForeignKey(Article, models.CASCADE)
    text = models.CharField(max_length=50)
    words = models.IntegerField(default=0)


class Token(Named):
    """For REST framework's `TokenAuthentication`, whose own model needs its app installed."""

    key = models.CharField(primary_key=True, max_length=40, default=uuid.uuid4)
    user = models.ForeignKey("auth.User", models.CASCADE)
