"""The ledger in a file."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
lazy from tempfile import NamedTemporaryFile

from router.config.home import make_home
from router.errors import LedgerError
from router.store.database import Parameters, Row, Rows, Statement
from router.store.migrations import pending_migrations
from router.types import Micros

PATIENT_SECONDS, IMPATIENT_SECONDS = 10.0, 0.05
ONE_TRY_MS = 4
"""SQLite sleeps ever longer as it waits, and busy workers would then keep the lock from one that waits."""


def system_clock() -> Micros:
    return time.time_ns() // 1000


class SQLite:
    up_since: Micros = 0

    def __init__(self, file: Path, clock: Callable[[], Micros] = system_clock) -> None:
        self.file, self.name = file, str(file)
        self._clock = clock
        self._connection: sqlite3.Connection | None = None
        self._identity: int | None = None

    def _connect(self) -> sqlite3.Connection:
        make_home(self.file.parent)
        if not self.file.exists():
            try:
                self._create()
            except OSError as error:
                raise sqlite3.OperationalError(error.strerror) from error
        self._identity = _identity(self.file)
        self._connection = connection = _open(self.file)
        try:
            if pending_migrations(_format(connection)):
                _migrate(connection)
            connection.execute(f"PRAGMA busy_timeout = {ONE_TRY_MS}")
        except BaseException:
            self.close()
            raise
        return connection

    def _create(self) -> None:
        """Made aside and linked into place, since switching to WAL does not wait for other processes."""
        with NamedTemporaryFile(dir=self.file.parent, prefix="new-ledger-") as draft:
            with closing(_open(Path(draft.name))) as connection:
                _migrate(connection)
            with suppress(FileExistsError):
                self.file.hardlink_to(draft.name)

    def begin(self, first: Statement, *, write: bool, patient: bool) -> tuple[list[Row], Micros]:
        # A file that was deleted or replaced stays writable through an open connection, but nobody sees it.
        if self._identity and self._identity != _identity(self.file):
            self.close()
        connection = self._connection or self._connect()
        give_up_at = time.monotonic() + (PATIENT_SECONDS if patient else IMPATIENT_SECONDS)
        while True:
            try:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                return connection.execute(*first).fetchall(), self._clock()
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > give_up_at:
                    raise
                connection.rollback()

    def execute(self, sql: str, parameters: Parameters = ()) -> Rows:
        assert self._connection
        return self._connection.execute(sql, parameters)

    def write(self, sql: str, parameters: Parameters = ()) -> None:
        assert self._connection
        self._connection.execute(sql, parameters)

    def executemany(self, sql: str, rows: Iterable[Parameters]) -> None:
        assert self._connection
        self._connection.executemany(sql, rows)

    def stream(self, sql: str, parameters: Parameters = ()) -> Iterator[Row]:
        assert self._connection
        return self._connection.execute(sql, parameters)

    def commit(self) -> None:
        self.execute("COMMIT")

    def scrub(self) -> None:
        with suppress(sqlite3.OperationalError):
            self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def rollback(self) -> None:
        if self._connection and self._connection.in_transaction:
            try:
                self._connection.rollback()
            except sqlite3.Error:
                self.close()

    def explain(self, error: BaseException) -> LedgerError | None:
        if type(error) not in (sqlite3.OperationalError, sqlite3.DatabaseError):
            return None
        code = getattr(error, "sqlite_errorname", "")
        if code == "SQLITE_ERROR" and "no such table" not in str(error):
            return None
        if code.startswith("SQLITE_BUSY"):
            remedy = "close the program that holds it, or wait for an import to finish"
        elif code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
            remedy = "restore it from a backup, or move it away to start an empty one"
        else:
            remedy = "check that the disk has room and that you can write there"
        return LedgerError(f"The ledger {self.file} cannot be used ({error}); {remedy}.", retry_after=2)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


class InMemory(SQLite):
    def __init__(self) -> None:
        super().__init__(Path(":memory:"))
        self._connection = _open(self.file)
        _migrate(self._connection)


def is_ledger(file: Path) -> bool:
    """Opening any other file as a ledger would add tables to it."""
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=rw", uri=True)) as found,
    ):
        found.execute("SELECT revision FROM journal, calls LIMIT 0")
        return True
    return False


def _identity(file: Path) -> int | None:
    try:
        return file.stat().st_ino
    except OSError:
        return None


def _open(file: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(file, timeout=PATIENT_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        # With WAL, this survives a kill. A power cut may lose the last moments, but corrupts nothing.
        connection.execute("PRAGMA synchronous = NORMAL")
        # Deleted prompts and answers must not linger in free pages.
        connection.execute("PRAGMA secure_delete = ON")
    except sqlite3.Error:
        connection.close()
        raise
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
