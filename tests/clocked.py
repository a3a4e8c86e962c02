"""The real admission and ledger, on a clock that a test turns by hand."""

from datetime import UTC, datetime

from router.booking import Books
from router.budget.windows import to_micros
from router.decide.admission import Terms, admit
from router.decide.settlement import Ending, settle
from router.decide.status import steering_now
from router.errors import RouterError
from router.lineup import Lineup
from router.store.ledger import FILE_NAME, Ledger
from router.store.sqlite import SQLite
from router.types import Call, Caller, Reading
from tests.world import dollars

START = to_micros(datetime(2027, 1, 5, 12, tzinfo=UTC))


class Clocked:
    def __init__(self, world, folder=None):
        self.now, self.alerts = START, []
        self.roster = Lineup().roster
        self._file, self._cleanups = (folder or world.home) / FILE_NAME, world.cleanups
        self.books = self.another_process()

    def another_process(self):
        ledger = Ledger(SQLite(self._file, self._tick))
        self._cleanups.callback(ledger.close)
        return Books(ledger, self.roster.settings, self.alerts.append)

    def _tick(self):
        self.now += 1
        return self.now

    def admit(self, ticket, books=None, **terms):
        """A decision, a Wait, or the error."""
        books = books or self.books
        with books.writing():
            try:
                return admit(books, self.roster, ticket, Terms(**terms))
            except RouterError as error:
                return error

    def settle(self, ticket, decision, usage, books=None):
        books, reading = books or self.books, Reading(billable=True, usage=(usage,), counted=True)
        with books.writing():
            return settle(books, self.roster, Ending(ticket, decision, reading, "ok", 0))

    def spend(self, usd, books=None):
        books = books or self.books
        with books.writing():
            row = {"engine": "PNC", "model": "anthropic/claude-sonnet-5-6", "billing": "paid"}
            books.record(Call(id=str(self.now), at=self.now, outcome="recorded", cost=dollars(usd), **row))

    def steering(self):
        """As a request would meet it, marks moved and all."""
        with self.books.writing():
            self.books.notice(Caller().labels)
            return steering_now(self.books, Caller())
