import re
from typing import NamedTuple

_FORM = re.compile(r"(\d{1,9}) ?/ ?(\d{1,9}(?:\.\d{1,3})?)? ?([smhd])", re.ASCII)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_HIGHEST_COUNT = 10_000


class Rate(NamedTuple):
    entries: int
    window: float
    text: str


def parse_rate(text: object) -> Rate:
    form = 'rate must be text such as "10/s", "100/m", "1000/h", "5000/d" or "3/10s"'
    if not isinstance(text, str):
        raise TypeError(f"{form}, not {text!r}.")
    if not (found := _FORM.fullmatch(text.strip())):
        raise ValueError(f"{form}, not {text!r}.")
    entries, window = int(found[1]), round(float(found[2] or 1) * _UNITS[found[3]], 3)
    if not 1 <= entries <= _HIGHEST_COUNT:
        raise ValueError(
            f"A rate counts from 1 to {_HIGHEST_COUNT:,} entries, not {entries:,}. "
            "For more, choose a shorter window."
        )
    if not 0.01 <= window <= 366 * _UNITS["d"]:
        raise ValueError(f"A rate's window must be from 0.01 s to 366 days, unlike {text!r}.")
    return Rate(entries, window, found[0].replace(" ", ""))
