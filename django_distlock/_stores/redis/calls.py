"""Turns an operation into calls of scripts. Each script states its keys and arguments."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from django_distlock._stores import operations as op
from django_distlock._stores.records import Description
from django_distlock._stores.redis import scripts
from django_distlock._stores.redis.layout import BUCKETS, KeySet, Layout
from django_distlock._stores.redis.scripts import Call, Script, milliseconds, pack
from django_distlock._support.text import encode

_LOCKS_PER_CALL = 200  # Redis serves nobody else during a script.
_HEAD_SIZE = 8

_Rows = Sequence[tuple[str, Sequence[bytes]]]


def calls_for(layout: Layout, operation: op.Operation) -> list[Call]:
    match operation:
        case op.Acquire():
            bucket, head = _head(layout, operation.name)
            lease, description = operation.lease, operation.description
            tail = _acquire_tail(layout, lease, operation.limit, description, operation.address)
            body = head + pack(operation.owner.encode()) + tail
            return [Call(scripts.ACQUIRE, bucket, _HEAD_SIZE + 5, body)]
        case op.Release():
            return _on_one(layout, scripts.RELEASE, operation.name, encode(operation.owner))
        case op.CheckIn(name, owners):
            return _on_one(layout, scripts.CHECK_IN, name, *map(encode, owners))
        case op.Renew(leases):
            rows: _Rows = [
                (name, (encode(owner), milliseconds(lease))) for name, owner, lease in leases
            ]
            return _on_many(layout, scripts.RENEW, rows)
        case op.Confirm([(name, owner)]):  # Before most commits.
            (call,) = _on_one(layout, scripts.CONFIRM, name, encode(owner), b"0")
            call.positions = [0]
            return [call]
        case op.Confirm(leases):
            rows = [(name, (encode(owner), b"0")) for name, owner in leases]
            return _on_many(layout, scripts.CONFIRM, rows)
        case op.Transfer(name, owner, new_owner, lease, description):
            terms = _terms(new_owner, lease, description)
            return _on_one(layout, scripts.TRANSFER, name, encode(owner), *terms)
        case op.Report(name, owner, wait, stack):
            return _on_one(layout, scripts.REPORT, name, *map(encode, (owner, wait, stack)))
        case op.RaiseToken(name, owner, above):
            return _on_one(layout, scripts.RAISE_TOKEN, name, encode(owner), b"%d" % above)
        case op.Evict(name, tokens):
            return _on_one(layout, scripts.EVICT, name, *(b"%d" % token for token in tokens))
        case op.IsHeld(name):
            return _on_one(layout, scripts.IS_HELD, name)
        case op.ListNames():
            return [_call(scripts.LIST_NAMES, n, layout.bucket_keys[n], ()) for n in range(BUCKETS)]
        case op.ListHolders(names, reports):
            rows = [(name, ()) for name in names]
            return _on_many(layout, scripts.LIST_HOLDERS, rows, b"%d" % reports)
        case op.ListWaiters(name):
            return _on_one(layout, scripts.LIST_WAITERS, name)
        case op.Claim(name, owner, lease, description, yield_to_run):
            claim = [*_terms(owner, lease, description), b"%d" % yield_to_run]
            return _on_places(layout, scripts.CLAIM_TASK, _claim_and_run(layout, name), claim)
        case op.Start(name, owner, lease, description, message, sending, queued, claim_lease):
            places = _claim_and_run(layout, name)
            start = [*_terms(owner, lease, description), encode(sending), encode(queued)]
            start.append(milliseconds(claim_lease))
            marker = layout.marker(places[1], message)
            return _on_places(layout, scripts.START_TASK, places, start, marker)
        case op.Mark(name, message, state, life):
            run = layout.recent_place(name)
            mark = (state.encode(), milliseconds(life))
            return [_call(scripts.MARK_TASK, run.bucket, [layout.marker(run, message)], mark)]
        case op.ReadMark(name, message):
            run = layout.recent_place(name)
            return [_call(scripts.READ_MARK, run.bucket, [layout.marker(run, message)], ())]
        case op.Admit(name, owner, place, count, window, grace, patience, nap, description):
            rate, times = layout.recent_place(name), (window, grace, patience, nap)
            entry = [encode(owner), encode(place), b"%d" % count, *map(milliseconds, times)]
            entry.append(_text(description))
            return _on_places(layout, scripts.ADMIT, [rate], entry, *layout.rate_keys(rate))


def _on_one(layout: Layout, script: Script, name: str, *arguments: bytes) -> list[Call]:
    bucket, head = _head(layout, name)
    return [Call(script, bucket, _HEAD_SIZE + len(arguments), head + pack(*arguments))]


@lru_cache(maxsize=256)
def _head(layout: Layout, name: str) -> tuple[int, bytes]:
    """A name's bucket, and how each call about it alone begins: its keys, and then the name."""
    place = layout.place(name)
    keys = (*layout.bucket_keys[place.bucket], *place.keys, layout.swept(place))
    return place.bucket, pack(b"%d" % len(keys), *keys, place.name)


@lru_cache(maxsize=256)
def _acquire_tail(
    layout: Layout, lease: float, limit: int, description: Description, address: op.Address | None
) -> bytes:
    reach = b"%d %b" % (address.direct, layout.channel(address.process_id)) if address else b""
    return pack(milliseconds(lease), b"%d" % limit, _text(description), reach)


def _on_many(layout: Layout, script: Script, rows: _Rows, *last: bytes) -> list[Call]:
    """Few calls for many names. Each name's arguments follow it."""
    places = [layout.place(name) for name, _ in rows]
    by_bucket = defaultdict(list)
    for position, place in enumerate(places):
        by_bucket[place.bucket].append(position)
    calls = []
    for bucket, positions in by_bucket.items():
        for start in range(0, len(positions), _LOCKS_PER_CALL):
            batch = positions[start : start + _LOCKS_PER_CALL]
            keys = [*layout.bucket_keys[bucket], *(key for n in batch for key in places[n].keys)]
            arguments = [part for n in batch for part in (places[n].name, *rows[n][1])]
            calls.append(_call(script, bucket, keys, [*arguments, *last], batch))
    return calls


def _on_places(
    layout: Layout, script: Script, places: list[KeySet], arguments: list[bytes], *more_keys: bytes
) -> list[Call]:
    """A call about places in one bucket. Their names come ahead of the arguments."""
    bucket, names = places[0].bucket, [place.name for place in places]
    keys = [*layout.bucket_keys[bucket], *(key for place in places for key in place.keys)]
    return [_call(script, bucket, [*keys, *more_keys], names + arguments)]


def _call(
    script: Script,
    bucket: int,
    keys: Sequence[bytes],
    arguments: Sequence[bytes],
    positions: Sequence[int] = (),
) -> Call:
    body = pack(b"%d" % len(keys), *keys, *arguments)
    return Call(script, bucket, 1 + len(keys) + len(arguments), body, positions)


def _claim_and_run(layout: Layout, name: str) -> list[KeySet]:
    return [layout.recent_place(name + op.CLAIM_SUFFIX), layout.recent_place(name)]


def _terms(owner: str, lease: float, description: Description) -> list[bytes]:
    return [encode(owner), milliseconds(lease), _text(description)]


def _text(description: Description) -> bytes:
    return " ".join(description).encode()
