"""The ledger's formats. Migration N is the files `schema/N_*.sql`; once released, it never changes."""

import re
from pathlib import Path

from router.errors import LedgerError

FORMAT = 1
_SCHEMA = Path(__file__).with_name("schema")


def pending_migrations(applied: int) -> list[tuple[int, list[str]]]:
    """The number and the statements of each."""
    if applied > FORMAT:
        raise LedgerError("The ledger was written by a newer budget-router; upgrade this one to open it.")
    return [(number, _statements(number)) for number in range(applied + 1, FORMAT + 1)]


def table_names() -> list[str]:
    """In the order that they are made."""
    schema = "\n".join(statement for _, statements in pending_migrations(0) for statement in statements)
    return re.findall(r"^CREATE TABLE (\w+)", schema, re.MULTILINE)


def _statements(number: int) -> list[str]:
    scripts = [file.read_text(encoding="utf-8") for file in sorted(_SCHEMA.glob(f"{number}_*.sql"))]
    return [statement for script in scripts for statement in script.split(";\n") if statement.strip()]
