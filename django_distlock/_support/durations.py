from datetime import timedelta

Duration = float | timedelta

SHORTEST_LEASE = 0.01
LONGEST = timedelta(days=3650).total_seconds()


def seconds(option: str, value: Duration, *, minimum: float = SHORTEST_LEASE) -> float:
    """Validate a duration. ``option`` names it in the error."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{option} must be seconds or a timedelta, not {value!r}.")
    if not minimum <= value <= LONGEST:
        problem = "cannot be negative: it " if value < 0 else ""
        raise ValueError(
            f"{option} {problem}must be from {minimum:g} seconds to ten years, not {value!r}."
        )
    return value
