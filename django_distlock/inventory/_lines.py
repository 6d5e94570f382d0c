"""Check the lines of an order or a count before anything touches the database."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from django.db import router

from django_distlock.inventory import _input
from django_distlock.inventory._input import MAX_LINES, Key
from django_distlock.inventory.exceptions import InvalidInput
from django_distlock.inventory.models import Inventory

Lines = Mapping[Inventory, int] | Iterable[tuple[Inventory, int]]
Counts = Mapping[Any, int] | Iterable[tuple[Key, int]]


def by_key(given: Lines, using: str, *, may_be_zero: bool = False) -> dict[int, int]:
    """Total quantities by key. The instances' counters are ignored, so they may be stale."""
    totals: Counter[int] = Counter()
    for number, item, amount in _numbered(given, "an Inventory"):
        key = _key(item, number, using)
        totals[key] = _add(totals[key], amount, item, may_be_zero)
    if not totals.total():
        raise InvalidInput("Every line is zero. To cancel an order, use unfreeze().")
    return dict(+totals)


def by_sku(given: Counts) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for _, name, amount in _numbered(given, "a SKU"):
        sku = _input.text(name, "SKU")
        totals[sku] = _add(totals[sku], amount, sku, may_be_zero=True)
    return dict(totals)


def _numbered(given: object, subject: str) -> Iterator[tuple[int, object, object]]:
    pairs: Any = given.items() if isinstance(given, Mapping) else given
    if not isinstance(pairs, Iterable):
        raise InvalidInput(f"The lines must be a mapping or pairs, not {type(given).__name__}.")
    number = 0
    for number, pair in enumerate(pairs, start=1):
        if number > MAX_LINES:
            raise InvalidInput(f"A step can have at most {MAX_LINES:,} lines.")
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InvalidInput(f"Line {number} is not a pair of {subject} and a quantity.")
        yield number, pair[0], pair[1]
    if not number:
        raise InvalidInput("There are no lines.")


def _add(total: int, amount: object, item: object, may_be_zero: bool) -> int:
    total += _input.quantity(amount, item, may_be_zero=may_be_zero)
    return _input.quantity(total, item, may_be_zero=may_be_zero)


def _key(item: object, number: int, using: str) -> int:
    if not isinstance(item, Inventory):
        raise InvalidInput(f"Line {number} must name an Inventory, not {type(item).__name__}.")
    if not isinstance(item.pk, int) or not 0 < item.pk < 2**63:
        raise InvalidInput(f"Line {number} names an Inventory that is not saved.")
    # The same key is other stock in another database, unless that is a replica.
    source = item._state.db
    if source not in (None, using) and router.db_for_write(Inventory, instance=item) != using:
        raise InvalidInput(f"{item} is from database {source!r}, but this step uses {using!r}.")
    return item.pk
