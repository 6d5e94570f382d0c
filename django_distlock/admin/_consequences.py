"""What a force-release would bring about, which depends on the kind and on who else holds."""

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_distlock._lock import Holder
from django_distlock.admin._rows import is_claim


def consequence(held: Holder, staying: int) -> str:
    """``staying`` is how many of the lock's holders are not being released."""
    if is_claim(held):
        return _("The call stays queued, and will still run. A twin can then be queued as well.")
    if held.cooldown:
        return _("The cool-down ends now, so the work can be done again.")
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
