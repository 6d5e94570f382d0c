"""The calls that a confirmation is about. Its form carries them, so no other can be cancelled."""

from itertools import accumulate, pairwise
from zlib import crc32

from django.core import signing
from django.core.exceptions import BadRequest

from django_distlock._steering.calls import Calls
from django_distlock.models import WaitingCall

# By id, ascending. A debounced call has a checksum of its arguments, which later calls replace.
Selection = dict[int, int | None]

_SALT = "django_distlock.cancel"


def select(calls: Calls) -> Selection:
    rows = calls.values_list("id", "burst", "call")
    return dict(sorted((pk, _checksum(call) if burst else None) for pk, burst, call in rows))


def is_as_shown(call: WaitingCall, selection: Selection) -> bool:
    return selection[call.pk] in (None, _checksum(call.call))


def packed(selection: Selection) -> str:
    """As steps from id to id, a million calls compress to what a form can carry."""
    steps = [pk - before for before, pk in pairwise([0, *selection])]
    return signing.dumps([steps, list(selection.values())], salt=_SALT, compress=True)


def unpacked(text: str) -> Selection:
    try:
        steps, checksums = signing.loads(text, salt=_SALT)
    except signing.BadSignature as error:
        raise BadRequest("The request does not say which calls were shown.") from error
    return dict(zip(accumulate(steps), checksums, strict=True))


def _checksum(call: str) -> int:
    return crc32(call.encode())
