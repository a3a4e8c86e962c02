"""The ledger: its tables behind one transaction, and what a process may remember of them."""

from collections.abc import Iterator
from contextlib import contextmanager

from router.config.settings import Settings
from router.store.calls import Calls
from router.store.conversations import Conversations
from router.store.database import Database, Revision
from router.store.events import Events
from router.store.holds import Holds
from router.store.meters import Meters
from router.store.sqlite import SQLite
from router.store.state import State
from router.types import Micros

FILE_NAME = "ledger.sqlite3"
_UNKNOWN = Revision(-1, -1)


class Ledger:
    """Use its tables only inside `transaction`, and from one thread at a time."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.meters = Meters(database)
        self.calls = Calls(database, self.meters)
        self.holds = Holds(database)
        self.state = State(database)
        self.events = Events(database)
        self.conversations = Conversations(database)
        self.now: Micros = 0
        """The database's time when the transaction began."""
        self.writable = False
        self._revision = _UNKNOWN

    @contextmanager
    def transaction(self, *, write: bool, patient: bool = True) -> Iterator[None]:
        try:
            revision, self.now = self.database.begin(write=write, patient=patient)
            self.writable = write
            self._catch_up(revision)
            yield
            if write:
                self._save()
            self.database.commit()
        except BaseException as error:
            self._revision = _UNKNOWN
            self.database.rollback()
            if isinstance(error, self.database.errors) and not isinstance(error, BrokenPipeError):
                raise self.database.explain(error) from error
            raise

    def close(self) -> None:
        self.database.close()

    def _catch_up(self, revision: Revision) -> None:
        if revision.money != self._revision.money:
            self.meters.forget()
            self.holds.catch_up()
        if revision.state != self._revision.state:
            self.state.forget()
        self._revision = revision
        self.meters.changed = self.holds.changed = self.state.changed = False

    def _save(self) -> None:
        self.meters.save()
        money, state = self._revision
        revision = Revision(money + (self.meters.changed or self.holds.changed), state + self.state.changed)
        if revision != self._revision:
            self.database.execute("UPDATE revision SET money = ?, state = ?", revision)
            self._revision = revision


def open_ledger(settings: Settings) -> Ledger:
    """It connects at its first transaction."""
    return Ledger(SQLite(settings.home / FILE_NAME))
