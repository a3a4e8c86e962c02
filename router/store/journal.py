"""What the latest transactions changed, so that a process can bring its memory of the ledger up to date.

Catching up then costs as much as was changed, however many holds are open and sessions known.
"""

import msgspec

from router.store.database import Database, Row, Statement
from router.store.meters import Saved
from router.types import Call, Micros

KEPT = 256
"""A process that is further behind than this reads the tables instead."""
LARGEST_CHANGE = 4096

_SINCE = f"""
    SELECT revision, at, CASE WHEN revision > ? THEN change END FROM journal
    WHERE revision >= ? ORDER BY revision DESC LIMIT {KEPT}
"""
_LATEST = Statement("SELECT revision, at, change FROM journal ORDER BY revision DESC LIMIT 1")


class Change(msgspec.Struct, omit_defaults=True):
    taken: list[Call] = []
    released: list[str] = []
    meters: list[Saved] = []
    state: set[str] = set()
    sweeping: bool = False
    """Too much changed to list."""
    moved_to: str | None = None
    """The ledger is somewhere else now, and this one must not be used."""

    def __len__(self) -> int:
        return len(self.taken) + len(self.released) + len(self.meters) + len(self.state)


_decode = msgspec.json.Decoder(Change).decode


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._seen: tuple[int, Micros] | None = None
        """With its time, since a restored backup gives the same numbers to other changes."""

    @property
    def question(self) -> Statement:
        return Statement(_SINCE, (self._seen[0], self._seen[0])) if self._seen else _LATEST

    def news(self, rows: list[Row]) -> list[Change]:
        """From the answer to `question`: the changes since the last transaction, oldest first."""
        seen = self._seen
        if seen and (rows[-1][:2] if rows else (0, 0)) == seen:
            changes = [_decode(row[2]) for row in reversed(rows[:-1])]
        else:
            rows = self._database.execute(*_LATEST).fetchall() if seen else rows
            changes = [Change(sweeping=True, moved_to=_decode(rows[0][2]).moved_to if rows else None)]
        self._seen = rows[0][:2] if rows else (0, 0)
        return changes

    def add(self, change: Change, now: Micros) -> None:
        assert self._seen
        if change.sweeping or len(change) > LARGEST_CHANGE:
            change = Change(sweeping=True, moved_to=change.moved_to)
        revision = self._seen[0] + 1
        text = msgspec.json.encode(change).decode()
        self._database.write("INSERT INTO journal VALUES (?, ?, ?)", (revision, now, text))
        if revision % KEPT == 0:
            self._database.write("DELETE FROM journal WHERE revision <= ?", (revision - KEPT,))
        self._seen = revision, now

    def lose_place(self) -> None:
        self._seen = None
