"""The ledger: its tables behind one transaction, and what a process may remember of them."""

from collections.abc import Iterator
from contextlib import contextmanager

from router.config.settings import Settings
from router.errors import LedgerError, SettingsError
from router.store.calls import Calls
from router.store.conversations import Conversations
from router.store.database import Database
from router.store.events import Events
from router.store.holds import Holds
from router.store.journal import Change, Journal
from router.store.meters import SAVE, Meters
from router.store.sqlite import InMemory, SQLite
from router.store.state import State
from router.types import Micros

FILE_NAME = "ledger.sqlite3"


class Ledger:
    """Use its tables only inside `transaction`, and from one thread at a time."""

    def __init__(self, database: Database, *, heeds_moves: bool = True) -> None:
        """Without `heeds_moves`, one that was moved elsewhere can still be opened."""
        self.database, self._heeds_moves = database, heeds_moves
        self.meters = Meters(database)
        self.calls = Calls(database, self.meters)
        self.holds = Holds(database)
        self.state = State(database)
        self.events = Events(database)
        self.conversations = Conversations(database)
        self.journal = Journal(database)
        self.now: Micros = 0
        """The database's time when the transaction began."""
        self.writable = self._scrub_wanted = False

    @contextmanager
    def transaction(self, *, write: bool, patient: bool = True) -> Iterator[None]:
        try:
            rows, self.now = self.database.begin(self.journal.question, write=write, patient=patient)
            self.writable = write
            self._catch_up(self.journal.news(rows))
            yield
            if write:
                self._save()
            self.database.commit()
        except BaseException as error:
            self.journal.lose_place()
            self.database.rollback()
            if outage := self.database.explain(error):
                raise outage from None
            raise
        if self._scrub_wanted:
            self._scrub_wanted = False
            self.database.scrub()

    def scrub(self) -> None:
        """For a transaction that deletes users' text: once it commits, no copy stays in the log."""
        self._scrub_wanted = True

    def stand_in(self) -> Ledger:
        """What this process remembers, as a ledger of its own, for while this one cannot even be read."""
        copy = Ledger(InMemory())
        with copy.transaction(write=True):
            copy.database.executemany(SAVE, self.meters.remembered())
            for name, value in self.state.remembered().items():
                copy.state.put(name, value)
        return copy

    def close(self) -> None:
        self.database.close()

    def _catch_up(self, changes: list[Change]) -> None:
        meters, holds, state = self.meters, self.holds, self.state
        if changes and changes[-1].moved_to and self._heeds_moves:
            raise LedgerError(
                f"The ledger {self.database.name} was moved to {changes[-1].moved_to}. "
                "Name that as `ledger` in the settings and start again, or remove the file to start afresh."
            )
        if changes and any(change.sweeping for change in changes):
            holds.reload()
            meters.forget()
            state.forget()
        else:
            for change in changes:
                holds.follow(change.taken, change.released)
                meters.follow(change.meters)
                state.follow(change.state)
        meters.trim()
        holds.taken, holds.released, meters.saved, state.changed = [], [], [], set()
        meters.any_counted = meters.dropped = False

    def _save(self) -> None:
        meters, holds = self.meters, self.holds
        meters.save()
        change = Change(holds.taken, holds.released, meters.saved, self.state.changed, meters.dropped)
        if len(change) or meters.any_counted or meters.dropped:
            self.journal.add(change, self.now)


def open_ledger(settings: Settings) -> Ledger:
    """It connects at its first transaction."""
    if settings.ledger_url is None:
        return Ledger(SQLite(settings.home / FILE_NAME))
    try:
        from router.store.postgres import PostgreSQL
    except ImportError:
        raise SettingsError(
            f"{settings.file}: a ledger in PostgreSQL needs the extra `postgres`. "
            'Run `pip install ".[postgres]"` in your copy of budget-router.'
        ) from None
    return Ledger(PostgreSQL(settings.ledger_url))
