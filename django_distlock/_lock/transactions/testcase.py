"""Under a ``TestCase``, the outermost savepoint of the code under test stands for a transaction."""

from collections.abc import Callable
from typing import Any, Protocol

from django_distlock._lock.transactions import guard
from django_distlock._patches.django import shadow


class Transaction(Protocol):
    def allow_commit(self, undo: Callable[[], None]) -> None: ...

    def ended(self) -> None: ...


def at_test_level(connection: Any) -> bool:
    blocks = connection.atomic_blocks
    return bool(blocks) and blocks[-1]._from_testcase


def follow_test_blocks(connection: Any, transaction: Transaction) -> None:
    blocks = connection.atomic_blocks
    if blocks and blocks[0]._from_testcase and not isinstance(blocks, _ReportingStack):
        if "_distlock_savepoints" not in vars(connection):
            connection._distlock_savepoints = _Savepoints(connection, transaction)
        shadow(
            connection, atomic_blocks=_ReportingStack(blocks, connection._distlock_savepoints.left)
        )


class _ReportingStack(list[Any]):
    """Only the depth of the blocks shows where a transaction would end."""

    def __init__(self, blocks: list[Any], after_pop: Callable[[Any], None]) -> None:
        super().__init__(blocks)
        self._after_pop = after_pop

    def pop(self, index: Any = -1, /) -> Any:
        block = super().pop(index)
        self._after_pop(block)
        return block


class _Savepoints:
    def __init__(self, connection: Any, transaction: Transaction) -> None:
        self._connection = connection
        self._transaction = transaction
        self._ending: str | None = None  # The savepoint that stands for the transaction.
        originals = shadow(connection, savepoint_commit=self.commit, savepoint_rollback=self.undo)
        self._commit, self._roll_back = originals.values()

    def left(self, block: Any) -> None:
        if at_test_level(self._connection) and not block._from_testcase:
            self._ending = self._connection.savepoint_ids[-1]
            if self._ending is None:  # savepoint=False, so no other call will follow.
                guard.on_stored(self._connection)
                self._end()

    def commit(self, savepoint: str) -> None:
        is_ending = savepoint == self._ending
        if is_ending:
            self._transaction.allow_commit(undo=lambda: self.undo(savepoint))
        self._commit(savepoint)
        if is_ending:
            self._end()

    def undo(self, savepoint: str) -> None:
        self._roll_back(savepoint)
        if savepoint == self._ending:
            guard.on_undone(self._connection)
            self._end()

    def _end(self) -> None:
        self._ending = None
        self._transaction.ended()
