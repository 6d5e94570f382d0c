"""What a force-release would bring about, which depends on the kind and on who else holds."""

from collections.abc import Sequence

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_distlock._lock import Holder
from django_distlock._steering.runs import is_claim, is_place


def consequence(leases: Sequence[Holder], staying: int) -> str:
    """``staying`` is how many of the lock's holders are not being released."""
    held = leases[0]
    if held.rate:
        message = _("The entries in the window are forgotten, so this once it can admit over %s.")
        return message % held.rate
    if is_claim(held):
        return _("The call stays queued, and will still run. A twin can then be queued as well.")
    if held.cooldown:
        return _("The cool-down ends now, so the work can be done again.")
    if any(map(is_place, leases)):
        return _(
            "The task is not stopped, but its place is freed. The next call starts beside it, "
            "even if that is over the limit or is its twin."
        )
    if held.kind == "task":
        return _("The task is not stopped, so a twin can start while it runs.")
    if staying and held.kind == "shared":
        message = ngettext(
            "%d other reader keeps the lock, so no writer gets it yet.",
            "%d other readers keep the lock, so no writer gets it yet.",
            staying,
        )
        return message % staying
    if staying:
        message = ngettext(
            "Its place is freed, and %d other holder stays.",
            "Its place is freed, and %d other holders stay.",
            staying,
        )
        return message % staying
    return _("The next waiter gets the lock.") if held.waiters else _("The lock becomes free.")
