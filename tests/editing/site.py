"""One product in three admins: with plain inlines, with nested ones, and with its own template."""

from django import forms
from django.conf import settings
from django.contrib import admin
from django.contrib.postgres.forms import SimpleArrayField
from django.urls import path
from simple_history.admin import SimpleHistoryAdmin

from django_distlock.admin import LockedAdminMixin
from tests.editing.catalogue.models import Part, Product, Variant

if settings.THEME == "unfold":
    from unfold.admin import ModelAdmin, TabularInline
    from unfold.admin import ModelAdmin as NestingAdmin
    from unfold.admin import StackedInline as NestingInline
    from unfold.contrib.forms.widgets import ArrayWidget as TagsWidget
    from unfold.sites import UnfoldAdminSite as Site
else:
    from django.contrib.admin import AdminSite as Site
    from django.contrib.admin import ModelAdmin, TabularInline
    from django.forms import TextInput as TagsWidget
    from nested_admin import NestedModelAdmin as NestingAdmin
    from nested_admin import NestedStackedInline as NestingInline

plain, nested, by_hand = Site(name="admin"), Site(name="nested"), Site(name="by_hand")


class ProductForm(forms.ModelForm):
    # With an `autocomplete` of its own, as the name in Django's form for users has.
    name = forms.CharField(widget=forms.TextInput({"autocomplete": "name"}))
    tags = SimpleArrayField(forms.CharField(), widget=TagsWidget, required=False)


class Variants(TabularInline):
    model = Variant
    extra = 1


@admin.register(Product, site=plain)
class ProductAdmin(LockedAdminMixin, SimpleHistoryAdmin, ModelAdmin):
    form = ProductForm
    inlines = [Variants]
    list_display = ["name", "price", "picture"]
    list_editable = ["price", "picture"]


class Parts(NestingInline):
    model = Part
    extra = 1


class VariantsWithParts(NestingInline):
    model = Variant
    inlines = [Parts]
    extra = 0


@admin.register(Product, site=nested)
class NestingProductAdmin(LockedAdminMixin, NestingAdmin):
    fields = ["name"]
    inlines = [VariantsWithParts]


@admin.register(Product, site=by_hand)
class HandWrittenAdmin(LockedAdminMixin, ModelAdmin):
    fields = ["name", "price"]
    change_form_template = "by_hand.html"


urlpatterns = [
    path("admin/", plain.urls),
    path("nested/", nested.urls),
    path("by-hand/", by_hand.urls),
]
