"""The ledger in PostgreSQL, for any number of machines."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from router.errors import LedgerError, SettingsError
from router.store.database import Parameters, Row, Rows, Statement
from router.store.migrations import pending_migrations
from router.store.pipeline import Pipeline
from router.types import Micros

LOCK = 0x726F757465
"""The advisory lock by which writers take turns."""
FROZEN_SECONDS = 3
"""A writer that is silent for this long loses its connection, and with it the lock."""
PATIENT_SECONDS, IMPATIENT_SECONDS = 10.0, 0.25
SILENCE_SECONDS = 2.0
"""How much longer than the wait for the lock the server may take to begin a transaction."""
LONGEST_STATEMENT_SECONDS = 60.0
MOST_UNSENT = ROWS_AT_ONCE = 1000

_USUAL_OPTIONS = {
    "application_name": "budget-router",
    "connect_timeout": "3",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}
_NOW = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000 AS BIGINT)"
_SET_UP = """
    SELECT CAST(EXTRACT(EPOCH FROM pg_postmaster_start_time()) * 1000000 AS BIGINT),
           to_regclass('ledger_format') IS NOT NULL, set_config('jit', 'off', false)
"""
# A plan that was made while a table was small must not go on scanning it once it has grown.
_AS_WRITER = f"""
    SELECT set_config('lock_timeout', ?, true), set_config('enable_seqscan', 'off', true),
           set_config('idle_in_transaction_session_timeout', '{FROZEN_SECONDS}s', true)
"""
# The server's own timeout misses a writer that froze halfway through sending or receiving.
_EVICT = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted
      AND (CAST(classid AS BIGINT) << 32) + CAST(objid AS BIGINT) = {LOCK}
      AND datname = current_database() AND wait_event_type = 'Client'
      AND state_change < clock_timestamp() - interval '{FROZEN_SECONDS} seconds'
"""
_OUTAGES = (
    psycopg.OperationalError,
    errors.IdleInTransactionSessionTimeout,
    errors.InsufficientPrivilege,
    errors.InvalidSchemaName,
    errors.DuplicateTable,
    errors.ReadOnlySqlTransaction,
    errors.UndefinedTable,
)


class _Rows:
    def __init__(self, rows: list[Row], rowcount: int) -> None:
        self._rows, self.rowcount = iter(rows), rowcount

    def __iter__(self) -> Iterator[Row]:
        return self._rows

    def fetchone(self) -> Row | None:
        return next(self._rows, None)

    def fetchall(self) -> list[Row]:
        return list(self._rows)


class PostgreSQL:
    def __init__(self, url: str) -> None:
        self._options = _USUAL_OPTIONS | _read_address(url) | {"client_encoding": "UTF8"}
        user, host, port, database = (self._options.get(part) for part in ("user", "host", "port", "dbname"))
        self.name = f"postgresql://{user}@" if user else "postgresql://"
        self.name += f"{host or ''}{f':{port}' if port else ''}/{database or ''}"
        self.up_since: Micros = 0
        self._pipeline: Pipeline | None = None
        self._unsent: list[Statement] = []
        self._cursors = count()
        self._writing = False
        self._unreachable: tuple[float, str] = 0.0, ""
        """Until when no new connection is tried, and why."""

    def begin(self, first: Statement, *, write: bool, patient: bool) -> tuple[list[Row], Micros]:
        wait = PATIENT_SECONDS if patient and write else IMPATIENT_SECONDS
        # One statement for both, since only the last one's rows come back.
        timed = f"SELECT {_NOW}, first.* FROM (SELECT 1) AS one LEFT JOIN ({first.sql}) AS first ON true"
        statements = [*_opening(write, wait), Statement(f"{timed} ORDER BY 2 DESC", first.parameters)]
        try:
            rows = self._start(statements, wait + SILENCE_SECONDS)
        except errors.LockNotAvailable:
            with suppress(psycopg.Error):
                self._start([Statement(_EVICT)], SILENCE_SECONDS)
            raise
        self._writing = write
        return [row[1:] for row in rows if row[1] is not None], rows[0][0]

    def execute(self, sql: str, parameters: Parameters = ()) -> Rows:
        self._unsent.append(Statement(sql, parameters))
        return self._send(LONGEST_STATEMENT_SECONDS if self._writing else None)

    def write(self, sql: str, parameters: Parameters = ()) -> None:
        self._unsent.append(Statement(sql, parameters))
        if len(self._unsent) >= MOST_UNSENT:
            self._send(LONGEST_STATEMENT_SECONDS)

    def executemany(self, sql: str, rows: Iterable[Parameters]) -> None:
        for row in rows:
            self.write(sql, row)

    def stream(self, sql: str, parameters: Parameters = ()) -> Iterator[Row]:
        cursor = f"stream_{next(self._cursors)}"
        self.write(f"DECLARE {cursor} NO SCROLL CURSOR FOR {sql}", parameters)
        while rows := self.execute(f"FETCH {ROWS_AT_ONCE} FROM {cursor}").fetchall():
            yield from rows

    def commit(self) -> None:
        self._unsent.append(Statement("COMMIT"))
        self._send(PATIENT_SECONDS)

    def scrub(self) -> None:
        """PostgreSQL's own vacuum does it."""

    def rollback(self) -> None:
        self._unsent = [Statement("ROLLBACK")]
        with suppress(psycopg.Error):
            self._send(SILENCE_SECONDS)

    def explain(self, error: BaseException) -> LedgerError | None:
        if not isinstance(error, _OUTAGES) or isinstance(error, errors.ProgramLimitExceeded):
            return None
        cause = " ".join(str(error).partition("\n")[0].rpartition("failed: ")[2].split())
        if isinstance(error, errors.LockNotAvailable):
            cause, remedy = "another process keeps it locked", "wait for an import or a move to finish"
        elif isinstance(error, psycopg.ProgrammingError):
            remedy = "give budget-router a database of its own, which its role owns"
        elif "password" in cause:
            remedy = "give the right password in PGPASSWORD"
        else:
            remedy = "check that PostgreSQL is running there, and that the role and the database exist"
        return LedgerError(f"The ledger {self.name} cannot be used ({cause}); {remedy}.", retry_after=2)

    def close(self) -> None:
        self._unsent = []
        if self._pipeline:
            self._pipeline.close()
            self._pipeline = None

    def _start(self, statements: list[Statement], seconds: float) -> list[Row]:
        """A connection that was lost while idle, as in a restart, is replaced unnoticed."""
        if self._pipeline:
            try:
                self._unsent = list(statements)
                return self._send(seconds).fetchall()
            except errors.LockNotAvailable:
                raise
            except psycopg.OperationalError:
                pass
        self._connect()
        self._unsent = list(statements)
        return self._send(seconds).fetchall()

    def _send(self, seconds: float | None) -> Rows:
        statements, self._unsent = self._unsent, []
        if self._pipeline is None:
            raise psycopg.OperationalError("the connection was lost")
        try:
            result = self._pipeline.exchange(statements, seconds)
        except BaseException:
            self.close()
            raise
        return _Rows(self._pipeline.rows(result), result.command_tuples or 0)

    def _connect(self) -> None:
        started, (until, why) = time.monotonic(), self._unreachable
        if started < until:
            raise psycopg.OperationalError(why)
        try:
            self._pipeline = Pipeline(psycopg.connect(**self._options, autocommit=True))  # type: ignore[arg-type]
        except psycopg.OperationalError as error:
            # Calls to free engines queue behind each try, so a slow failure earns a long rest.
            self._unreachable = time.monotonic() + 2 * (time.monotonic() - started), str(error)
            raise
        except psycopg.ProgrammingError as error:
            raise SettingsError(f"`ledger`: {error}; correct the address.") from None
        try:
            self.up_since, exists, _ = self.execute(_SET_UP).fetchone()
            if not exists or pending_migrations(self._format()):
                self._migrate()
        except BaseException:
            self.close()
            raise

    def _format(self) -> int:
        return self.execute("SELECT MAX(number) FROM ledger_format").fetchone()[0] or 0

    def _migrate(self) -> None:
        self._unsent = _opening(True, PATIENT_SECONDS)
        self.write("SET LOCAL client_min_messages = warning")
        self.write("CREATE TABLE IF NOT EXISTS ledger_format (number INTEGER PRIMARY KEY)")
        for number, statements in pending_migrations(self._format()):
            for statement in statements:
                # Text is then compared byte by byte, as in SQLite, whatever the database's language.
                self.write(statement.replace(" TEXT", ' TEXT COLLATE "C"'))
            self.write("INSERT INTO ledger_format VALUES (?)", (number,))
        self.execute("COMMIT")


def _opening(write: bool, wait: float) -> list[Statement]:
    if not write:
        return [Statement("BEGIN ISOLATION LEVEL REPEATABLE READ")]
    return [
        # At this level each statement after the lock sees what the lock's last holder committed.
        Statement("BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE"),
        Statement(_AS_WRITER, (f"{wait * 1000:.0f}ms",)),
        Statement(f"SELECT pg_advisory_xact_lock({LOCK})"),
    ]


def _read_address(url: str) -> dict[str, str]:
    """libpq's own complaints quote the address, and a stray @ or / makes a password pass for a host."""
    authority, _, rest = url.partition("://")[2].partition("/")
    with suppress(psycopg.ProgrammingError, ValueError):
        options = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        ports_are_numbers = all(port.isdigit() for port in options.get("port", "").split(",") if port)
        if authority.count("@") <= 1 and "@" not in rest.partition("?")[0] and ports_are_numbers:
            return options
    raise SettingsError(
        "`ledger` is not a valid address. Write it like postgresql://user@host:5432/db, and give the "
        "password in PGPASSWORD, or percent-encode it."
    )
