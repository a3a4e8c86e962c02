"""The log of alerts, and of every change that was made to a budget."""

from msgspec import Struct
from msgspec.structs import astuple

from router.store.calls import new_id
from router.store.database import Database
from router.types import Micros


class Entry(Struct, frozen=True):
    at: Micros
    kind: str
    text: str
    level: str | None = None
    """Alerts have one; audit events do not."""
    budget: str | None = None
    key: str | None = None
    """The team key whose call caused it."""


class Events:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, entry: Entry) -> None:
        self._database.write(
            "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", (new_id("event", entry.at), *astuple(entry))
        )

    def latest(self, count: int, *, alerts: bool, key: str | None = None) -> list[Entry]:
        """Either the alerts or the audit events, oldest first."""
        rows = self._database.execute(
            f"""SELECT at, kind, text, level, budget, key FROM events
                WHERE level IS {"NOT NULL" if alerts else "NULL"} {"AND key = ?" if key else ""}
                ORDER BY at DESC LIMIT ?""",
            (key, count) if key else (count,),
        )
        return [Entry(*row) for row in reversed(rows.fetchall())]
