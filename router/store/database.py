"""The little that the ledger needs from a database. All SQL outside the drivers runs on each of them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from router.errors import LedgerError
from router.types import Micros

Row = tuple[Any, ...]


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Revision(NamedTuple):
    """Counters that tell a process whether what it remembers of the ledger is still true."""

    money: int
    state: int


class Database(Protocol):
    """One connection, for one thread at a time. Parameters are written `?`."""

    errors: tuple[type[Exception], ...]

    def begin(self, *, write: bool, patient: bool) -> tuple[Revision, Micros]:
        """Connect and migrate if need be, and tell the database's time.

        Writers take turns across all processes. A reader sees one moment, and holds nobody up.
        """

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> Rows: ...

    def executemany(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    def stream(self, sql: str, parameters: Sequence[object] = ()) -> Iterator[Row]:
        """Rows in constant memory."""

    def commit(self) -> None: ...

    def rollback(self) -> None:
        """Never fails."""

    def explain(self, error: Exception) -> LedgerError: ...

    def close(self) -> None: ...
