"""Carrying a ledger from one database to another, as a move or a backup."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import astuple

from router.errors import RouterError
from router.store.calls import from_row
from router.store.database import Database, Row
from router.store.journal import Change
from router.store.ledger import FILE_NAME, Ledger
from router.store.migrations import table_names
from router.store.sqlite import SQLite

DERIVED = ("meters", "blocks", "block_columns", "amendments")
"""These are built again from `calls`."""
_LEFT_BEHIND = (*DERIVED, "journal", "answers")
ROWS_AT_ONCE = 1000


def copy(
    source: Database, target: Ledger, wanted: Callable[[str, Row], bool] | None = None
) -> dict[str, int]:
    """Inside a transaction on each. A row that the target has already stays. Gives each table's gain."""
    gained = {}
    for table in table_names():
        if table not in _LEFT_BEHIND:
            before = count_rows(target.database, table)
            rows = source.stream(f"SELECT * FROM {table}")
            if table == "calls":
                # SQLite gives a truth value back as a number.
                rows = (astuple(from_row(row)) for row in rows)
            _insert(target.database, table, (row for row in rows if wanted is None or wanted(table, row)))
            gained[table] = count_rows(target.database, table) - before
    drop_derived(target)
    return gained


def drop_derived(ledger: Ledger) -> None:
    for table in DERIVED:
        ledger.database.write(f"DELETE FROM {table}")
    ledger.meters.drop()
    ledger.holds.reload()
    ledger.state.forget()


def back_up(ledger: Ledger, file: Path) -> dict[str, int]:
    """One moment of it, as a SQLite ledger. The file appears only when it is whole."""
    try:
        with TemporaryDirectory(dir=file.parent, prefix="backup-") as folder:
            draft = Path(folder, FILE_NAME)
            with (
                closing(Ledger(SQLite(draft))) as backup,
                ledger.transaction(write=False),
                backup.transaction(write=True),
            ):
                gained = copy(ledger.database, backup)
            draft.rename(file)
    except OSError as error:
        raise RouterError(f"{file} cannot be written ({error.strerror}); choose another place.") from None
    return gained


def retire(ledger: Ledger, moved_to: str) -> None:
    """A proxy that still has it open must not go on spending against a budget that nobody else sees."""
    ledger.journal.add(Change(sweeping=True, moved_to=moved_to), ledger.now)


def count_rows(database: Database, table: str) -> int:
    count: int = database.execute(f"SELECT COUNT(*) FROM {table}").fetchone()[0]
    return count


def _insert(database: Database, table: str, rows: Iterator[Row]) -> None:
    for batch in batched(rows, ROWS_AT_ONCE, strict=False):
        marks = ", ".join("?" * len(batch[0]))
        database.executemany(f"INSERT INTO {table} VALUES ({marks}) ON CONFLICT DO NOTHING", batch)
