"""The admin's form for a sheet. It is sent twice: for a preview, and then to load it."""

import base64
import hashlib
from typing import Any

from django import forms
from django.conf import settings
from django.contrib.admin.widgets import AdminSplitDateTime
from django.core import signing
from django.db import router
from django.utils.translation import gettext_lazy as _

from django_distlock.inventory import _input
from django_distlock.inventory._counts import Mark
from django_distlock.inventory._forms import MarkField
from django_distlock.inventory._input import MAX_NOTE_LENGTH, MAX_TEXT_LENGTH
from django_distlock.inventory._sheets.files import MAX_BYTES
from django_distlock.inventory._sheets.lines import Problem
from django_distlock.inventory._sheets.loading import BadRows, Load, Plan
from django_distlock.inventory.exceptions import InventoryError
from django_distlock.inventory.models import Inventory

_SALT = "django_distlock.inventory.upload"
_ROOM_FOR_OTHER_FIELDS = 20_000


class UploadForm(forms.Form):
    verb = _("Upload")

    file = forms.FileField(
        label=_("File"),
        required=False,
        help_text=_("CSV or xlsx, with the columns sku and quantity, and perhaps store and date."),
    )
    step = forms.ChoiceField(
        label=_("The sheet is"),
        choices=[
            ("count", _("A count: it sets what is on the shelf")),
            ("restock", _("A delivery: it adds units")),
        ],
        initial="count",
    )
    reference = forms.CharField(
        label=_("Reference"),
        max_length=MAX_TEXT_LENGTH,
        help_text=_("Such as a delivery note's number. Each counts once for an item."),
    )
    store = forms.CharField(
        label=_("Store"),
        max_length=MAX_TEXT_LENGTH,
        required=False,
        help_text=_("For the rows that name none."),
    )
    at = forms.SplitDateTimeField(
        label=_("Counted at"),
        required=False,
        widget=AdminSplitDateTime,
        help_text=_(
            "Give it if stock has moved since the count, or what was sold would come back."
        ),
    )
    reason = forms.CharField(label=_("Reason"), max_length=MAX_NOTE_LENGTH, required=False)
    mark = MarkField()
    # The preview carries the file, so that nothing is stored for an upload that is abandoned.
    carried = forms.CharField(required=False, widget=forms.HiddenInput)
    previewed = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, data: Any, files: Any) -> None:
        self._using = router.db_for_write(Inventory)
        super().__init__(data, files, initial={"mark": lambda: Mark.now(self._using)})
        self.plan: Plan | None = None
        self.problems: list[Problem] = []
        self.changed = False

    def save(self, user: Any) -> bool:
        """Whether it is loaded. If not, the form has an error, or a `plan` to confirm."""
        if not self.is_valid():
            return False
        values = self.cleaned_data
        sheet, is_delivery = values["sheet"], values["step"] == "restock"
        digest = hashlib.sha256(sheet).hexdigest()
        try:
            note = _input.note(values["reference"], values["reason"], user)
            load = Load(self._using, note, is_delivery, _input.past(values["at"]) or values["mark"])
            plan = load.plan(sheet, values["store"])
            if values["previewed"] == digest:
                self.changed, self.plan = load.record(plan), plan
                return True
        except InventoryError as refusal:
            self.problems = refusal.problems if isinstance(refusal, BadRows) else []
            self.add_error(None, str(refusal))
            return False
        self.plan = plan
        self._set(previewed=digest, carried=_packed(sheet))
        return False

    def clean(self) -> None:
        values = self.cleaned_data
        self._set(previewed="", carried="")  # A form that is shown with errors needs a new preview.
        if not values.get("mark"):
            values["mark"] = Mark.now(self._using)
            self._set(mark=values["mark"])
        if values.get("at") and values.get("step") == "restock":
            self.add_error("at", _("Only a count has this. Leave it empty for a delivery."))
        if values.get("file"):
            values["sheet"] = values["file"].read(MAX_BYTES + 1)
        elif "file" not in self.errors:
            try:
                values["sheet"] = base64.b64decode(signing.loads(values["carried"], salt=_SALT))
            except (signing.BadSignature, KeyError):
                self.add_error("file", _("Choose the file."))

    def _set(self, **values: Any) -> None:
        self.data = {**dict(self.data.items()), **values}


def _packed(sheet: bytes) -> str:
    """Empty if Django would refuse so large a field. The user then chooses the file again."""
    packed = signing.dumps(base64.b64encode(sheet).decode(), salt=_SALT, compress=True)
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    return packed if limit is None or len(packed) + _ROOM_FOR_OTHER_FIELDS < limit else ""
