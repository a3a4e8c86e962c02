"""The little that the ledger needs from a database. All SQL outside the drivers runs on each of them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from router.errors import LedgerError
from router.types import Micros

Row = tuple[Any, ...]
Parameters = Sequence[object]


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Statement(NamedTuple):
    sql: str
    parameters: Parameters = ()


class Database(Protocol):
    """One connection, for one thread at a time. Parameters are written `?`."""

    name: str
    """Where it is, fit to be shown."""
    up_since: Micros
    """When its server last started."""

    def begin(self, first: Statement, *, write: bool, patient: bool) -> tuple[list[Row], Micros]:
        """Connect and migrate if need be, and give the rows of `first` and the database's time.

        Writers take turns across all processes. A reader sees one moment, and holds nobody up.
        """

    def execute(self, sql: str, parameters: Parameters = ()) -> Rows: ...

    def write(self, sql: str, parameters: Parameters = ()) -> None:
        """For a statement whose result is not needed: it may travel with the next one."""

    def executemany(self, sql: str, rows: Iterable[Parameters]) -> None: ...

    def stream(self, sql: str, parameters: Parameters = ()) -> Iterator[Row]:
        """Rows in constant memory."""

    def commit(self) -> None: ...

    def scrub(self) -> None:
        """After a commit: leave no copy of deleted rows, if that needs no waiting."""

    def rollback(self) -> None:
        """Never fails."""

    def explain(self, error: BaseException) -> LedgerError | None:
        """None unless the database itself is out of use: a fault in a statement is no outage."""

    def close(self) -> None: ...
