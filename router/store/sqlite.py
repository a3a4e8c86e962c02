"""The ledger in a file."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from router.config.home import make_home
from router.errors import LedgerError
from router.store.database import Revision, Row, Rows
from router.store.migrations import pending_migrations
from router.types import Micros

PATIENT_MS, IMPATIENT_MS = 10_000, 50


def system_clock() -> Micros:
    return time.time_ns() // 1000


class SQLite:
    errors: tuple[type[Exception], ...] = (sqlite3.OperationalError, sqlite3.DatabaseError, OSError)

    def __init__(self, file: Path, clock: Callable[[], Micros] = system_clock) -> None:
        self.file = file
        self._clock = clock
        self._connection: sqlite3.Connection | None = None
        self._patient = True

    def _connect(self) -> sqlite3.Connection:
        make_home(self.file.parent)
        if not self.file.exists():
            self._create()
        self._connection = connection = _open(self.file)
        self._patient = True
        try:
            if pending_migrations(_format(connection)):
                _migrate(connection)
        except BaseException:
            self.close()
            raise
        return connection

    def _create(self) -> None:
        """Made aside and linked into place, since switching to WAL does not wait for other processes."""
        from tempfile import NamedTemporaryFile

        with NamedTemporaryFile(dir=self.file.parent, prefix="new-ledger-") as draft:
            connection = _open(Path(draft.name))
            _migrate(connection)
            connection.close()
            with suppress(FileExistsError):
                self.file.hardlink_to(draft.name)

    def begin(self, *, write: bool, patient: bool) -> tuple[Revision, Micros]:
        connection = self._connection or self._connect()
        if patient != self._patient:
            connection.execute(f"PRAGMA busy_timeout = {PATIENT_MS if patient else IMPATIENT_MS}")
            self._patient = patient
        connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        return Revision(*connection.execute("SELECT money, state FROM revision").fetchone()), self._clock()

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> Rows:
        assert self._connection
        return self._connection.execute(sql, parameters)

    def executemany(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        assert self._connection
        self._connection.executemany(sql, rows)

    def stream(self, sql: str, parameters: Sequence[object] = ()) -> Iterator[Row]:
        assert self._connection
        return self._connection.execute(sql, parameters)

    def commit(self) -> None:
        self.execute("COMMIT")

    def rollback(self) -> None:
        if self._connection and self._connection.in_transaction:
            try:
                self._connection.rollback()
            except sqlite3.Error:
                self.close()

    def explain(self, error: Exception) -> LedgerError:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith("SQLITE_BUSY"):
            remedy = "close the program that holds it, or wait for an import to finish"
        elif code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            remedy = "restore it from a backup, or move it away to start an empty one"
        else:
            remedy = "check that the disk has room and that you can write there"
        return LedgerError(f"The ledger {self.file} cannot be used ({error}); {remedy}.", retry_after=2)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def _open(file: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(file, PATIENT_MS / 1000, isolation_level=None, check_same_thread=False)
    # With WAL, this survives a killed process. A power cut may lose the last moments, but corrupts nothing.
    connection.execute("PRAGMA synchronous = NORMAL")
    # Deleted prompts and answers must not linger in free pages.
    connection.execute("PRAGMA secure_delete = ON")
    return connection


def _format(connection: sqlite3.Connection) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    return version


def _migrate(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("BEGIN IMMEDIATE")
    for number, statements in pending_migrations(_format(connection)):
        for statement in statements:
            connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {number}")
    connection.execute("COMMIT")
