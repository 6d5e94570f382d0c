from collections.abc import Sequence


class LockError(Exception):
    """The root of every error about a lock."""

    # Private: set when it leaves a block that has committed work, so that no retry is invited.
    _follows_commit = False


class LockBusy(LockError):
    """Others held the lock for the whole wait. The body did not run.

    When a rate refuses, ``retry_after`` is the seconds until there is room. Otherwise it is None.
    """

    retry_after: float | None = None

    def __init__(
        self, name: str, holder: str = "another caller", retry_after: float | None = None
    ) -> None:
        super().__init__(name, holder)
        self.name = name
        self.holder = holder
        self.retry_after = retry_after

    def __str__(self) -> str:
        if self.retry_after is not None:
            return f"{self.name!r} is over {self.holder}, and has room in {self.retry_after:g} s."
        return f"Lock {self.name!r} is held by {self.holder}."


class LockDeadlock(LockBusy):
    """Blocks were waiting for each other, and this one gave way. The body did not run.

    ``cycle`` has a pair for each lock: its name and its holder, who waits for the next.
    It starts with the lock that was asked for, and ends with one that this caller holds.
    """

    def __init__(
        self, name: str, holder: str = "another caller", cycle: Sequence[tuple[str, str]] = ()
    ) -> None:
        super().__init__(name, holder)
        self.cycle = tuple(cycle) or ((name, holder),)

    def __str__(self) -> str:
        links = ", which waits for ".join(f"{name!r}, held by {by}" for name, by in self.cycle)
        return (
            f"Deadlock: this caller waits for {links}, which is this caller. "
            "Take the locks in one order everywhere, or name them in one distlock() call."
        )


class LockUnavailable(LockError):
    """The store is unreachable or refuses writes. The body did not run."""


class LockLost(LockError):
    """The lease ended before the work did.

    ``rolled_back`` is true only when none of the block's database work was committed.
    """

    def __init__(self, name: str, rolled_back: bool = False) -> None:
        super().__init__(name)
        self.name = name
        self.rolled_back = rolled_back

    def __str__(self) -> str:
        outcome = "; its database work was rolled back" if self.rolled_back else ""
        return f"The lease on {self.name!r} was lost{outcome}."


class NameTooLong(LockError, ValueError):
    """Often a visitor's doing, through a URL or a form, so the middleware answers it with 400."""


class _RefusedWrite(LockError):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(name, message)
        self.name = name

    def __str__(self) -> str:
        return str(self.args[1])


class LockNotHeld(_RefusedWrite):
    """A row of a ``require_lock`` model was to be written without its lock. Nothing was written."""


class StaleInstance(_RefusedWrite):
    """An instance to be saved had not been read under its lock. Nothing was written."""
