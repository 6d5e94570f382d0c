"""The filters beside the admin's lists."""

import datetime
from collections.abc import Iterable
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from django_distlock.inventory.models import InventoryOperation

Kind = InventoryOperation.Kind


class StoreFilter(admin.AllValuesFieldListFilter):
    """Leaves out a store that has no units in any counter, such as a mistyped one."""

    lookup_choices: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.lookup_choices = self.lookup_choices.filter(quantity__gt=0)


class PeriodFilter(admin.DateFieldListFilter):
    """Django's periods, and last month."""

    links: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        now = timezone.now()
        now = timezone.localtime(now) if timezone.is_aware(now) else now
        end = now.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        start = (end - datetime.timedelta(days=1)).replace(day=1)
        period = {self.lookup_kwarg_since: start, self.lookup_kwarg_until: end}
        *shorter, year = self.links
        self.links = [*shorter, (_("Last month"), period), year]


class AvailabilityFilter(admin.SimpleListFilter):
    title = _("availability")
    parameter_name = "availability"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Iterable[tuple[str, Any]]:
        return [("available", _("In stock")), ("none", _("Sold out")), ("frozen", _("With holds"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        conditions = {
            "available": {"available__gt": 0},
            "none": {"available": 0},
            "frozen": {"frozen__gt": 0},
        }
        return queryset.filter(**conditions.get(self.value() or "", {}))


class StepFilter(admin.SimpleListFilter):
    """By kind, with write-offs apart: the log has them as negative restocks."""

    title = _("step")
    parameter_name = "step"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Iterable[tuple[str, Any]]:
        return [Kind.choices[0], ("write-off", _("Write-off")), *Kind.choices[1:]]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (step := self.value()):
            return queryset
        conditions: dict[str, Q] = {
            Kind.RESTOCK: Q(kind=Kind.RESTOCK, quantity__gt=0),
            "write-off": Q(kind=Kind.RESTOCK, quantity__lt=0),
        }
        return queryset.filter(conditions.get(step, Q(kind=step)))
