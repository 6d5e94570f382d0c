"""``Admit`` as a change to a row: what `admit.lua` does on Redis."""

import json
from bisect import bisect_right, insort
from itertools import accumulate, pairwise
from typing import Any

from django_distlock._stores import operations as op
from django_distlock._stores.database.queueing import SILENCE_MS, milliseconds, next_token, put
from django_distlock._stores.database.rows import Row
from django_distlock._stores.records import StoredLease

# Only these are known by their owners. An older one that asks again counts again.
_LATEST = 32


class _Window:
    """Kept as the row's mark. All times are in milliseconds."""

    def __init__(self, row: Row, has_entries: bool) -> None:
        gaps, latest, places, used = json.loads(row.mark[0]) if row.mark else ([], {}, {}, {})
        ends, now = list(accumulate(gaps)) if has_entries else [], row.now_ms
        self.ends: list[int] = ends[bisect_right(ends, now) :]  # When each entry leaves it.
        self.latest = {owner: end for owner, end in latest.items() if has_entries and end > now}
        # Oldest first, each with when it is given up.
        self.places = {place: end for place, end in places.items() if end > now}
        self.used = {place: end for place, end in used.items() if end > now}

    def store(self, row: Row) -> None:
        gaps = [later - earlier for earlier, later in pairwise([0, *self.ends])]
        latest = dict(list(self.latest.items())[-_LATEST:])
        state: Any = json.dumps((gaps, latest, self.places, self.used), separators=(",", ":"))
        row.mark = (state, max([0, *self.ends[-1:], *self.places.values(), *self.used.values()]))
        row.changed = True

    def room_in(self, request: op.Admit, now: int) -> int:
        if request.owner in self.latest:
            return 0
        ahead = [*self.places, request.place].index(request.place)
        rounds, rest = divmod(ahead, request.count)
        last_in_the_way = len(self.ends) + rest - request.count
        first_round = self.ends[last_in_the_way] - now if last_in_the_way >= 0 else 0
        return first_round + rounds * milliseconds(request.window)


def admit(row: Row, request: op.Admit) -> int | op.NoRoom:
    lock, now = row.lock(request.name), row.now_ms
    record = lock.holders.get(op.RATE_OWNER)
    window = _Window(row, has_entries=bool(record))
    if not request.grace and request.place in window.used:
        return op.NoRoom(0, False)
    was_used = window.used.pop(request.place, None)
    room_in = window.room_in(request, now)
    if room_in > milliseconds(request.patience):
        if window.places.pop(request.place, None) or was_used:
            window.store(row)
        return op.NoRoom(room_in / 1000, False)
    if room_in or not request.grace:
        window.places[request.place] = now + min(room_in, milliseconds(request.nap)) + SILENCE_MS
        window.store(row)
        return op.NoRoom(room_in / 1000, True)

    window.places.pop(request.place, None)
    if request.place != request.owner:
        window.used[request.place] = now + SILENCE_MS
    if earlier := window.latest.pop(request.owner, None):
        window.ends.remove(earlier)
    end = now + milliseconds(request.grace) + milliseconds(request.window)
    window.latest[request.owner] = end
    insort(window.ends, end)
    window.store(row)
    token, last = next_token(row), window.ends[-1]
    origin = (record.token, record.since_ms) if record else (token, now)
    put(row, lock, op.RATE_OWNER, StoredLease(last, last - now, *origin, *request.description))
    return token
