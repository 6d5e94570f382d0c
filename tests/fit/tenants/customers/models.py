from django.db import models
from django_tenants.models import DomainMixin, TenantMixin


class Customer(TenantMixin):
    credit = models.IntegerField(default=0)


class Domain(DomainMixin):
    pass
