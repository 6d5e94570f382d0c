import os
import warnings
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, Any

from django_distlock.signals import logger
from django_distlock.store.layout import Place
from django_distlock.store.records import Kind

if TYPE_CHECKING:
    from django_distlock.store.base import Store


@dataclass(slots=True)
class Terms:
    """What a caller asks for."""

    kind: Kind
    limit: int  # 0 is no limit.
    ttl: float
    renew: bool
    max_hold: float | None
    label: str
    holder: bytes  # "kind details", for the holder's record.

    @property
    def first_lease(self) -> float:
        return self.ttl if self.max_hold is None else min(self.ttl, self.max_hold)


def deadline_of(start: float, lease: float) -> float:
    """A little before Redis ends the lease: it counts whole milliseconds, and clocks drift."""
    return start + lease * 0.999 - 0.002


class Grant:
    """One lease on one name. Its times are on this process's monotonic clock."""

    __slots__ = (
        "__weakref__",
        "_loss_unreported",
        "_lost",
        "deadline",
        "ended",
        "final_deadline",
        "owner",
        "place",
        "renew_at",
        "started",
        "store",
        "terms",
        "token",
    )

    def __init__(
        self, store: "Store", place: Place, owner: bytes, terms: Terms, token: int, started: float
    ) -> None:
        self.store = store
        self.place = place
        self.owner = owner
        self.terms = terms
        self.token = token
        self.started = started
        self.deadline = deadline_of(started, terms.first_lease)
        self.final_deadline = inf if terms.max_hold is None else started + terms.max_hold
        self.renew_at = started + terms.ttl / 3 if terms.renew else inf
        self._lost = False
        self._loss_unreported = [True]
        self.ended = False

    @property
    def lost(self) -> bool:
        """Once true it stays true, whatever a late renewal says."""
        if not (self._lost or self.ended) and monotonic() >= self.deadline:
            self._lost = True
        return self._lost

    @property
    def inherited(self) -> bool:
        """True in a forked child, where the lease is still the parent's."""
        return self.store.pid != os.getpid()

    def mark_lost(self) -> None:
        self._lost = True

    def end(self) -> bool:
        """Stop renewing. False if it has ended before, or is not this process's to end."""
        if self.inherited or not self.store.renewer.remove(self):
            return False
        self._lost = self.lost
        self.ended = True
        return True

    def claim_loss_report(self) -> bool:
        """True for one caller: the holder and the renewer may both notice a loss."""
        try:
            return self._loss_unreported.pop()
        except IndexError:
            return False

    def details(self) -> dict[str, Any]:
        terms = self.terms
        return {"name": self.place.name, "label": terms.label, "kind": terms.kind}

    def details_at_end(self) -> dict[str, Any]:
        return self.details() | {"token": self.token, "held": monotonic() - self.started}

    def __del__(self) -> None:
        if getattr(self, "ended", True):  # Unset if an interrupt cut the constructor short.
            return
        if self.end() and self.terms.renew and not self._lost:
            message = f"The lease on {self.place.name!r} was never released, and will now expire."
            logger.warning("%s", message)
            warnings.warn(message, ResourceWarning, stacklevel=1)
