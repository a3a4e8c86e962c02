"""Booking calls that were made elsewhere, all or none.

One transaction would shut a running proxy out for as long as the import takes. So the calls first go to
tables that nothing counts, one write declares them whole, and they then move to `calls` in batches. An
import that stops before that write is discarded, and one that stops after it is finished by whoever finds it.
"""

import time
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import astuple

from router.booking import Books
from router.booking.owners import is_dead, this_process
from router.booking.rows import labels_of
from router.errors import BadRequest, LedgerError
from router.reports.staging import Staged, pack, unpack
from router.store.calls import new_id
from router.store.database import Database
from router.types import MINUTE, Call, Labels, Micros, Nanos
lazy from router.reports.queries import keep_up  # it loads numpy, which an export does without

BATCH = 2000
"""Calls in one transaction, which is as long as a running proxy has to wait."""
PAUSE_SECONDS = 0.01
"""Between batches. A writer that is waiting for SQLite's lock tries again within this time."""
SILENCE = MINUTE
"""An import that has written nothing for this long is taken to have stopped."""


class Imported(Struct):
    added: int = 0
    cost: Nanos = 0
    list_cost: Nanos = 0
    first: Micros | None = None
    last: Micros | None = None


class Import:
    def __init__(self, books: Books, import_id: str, *, by_reply: bool) -> None:
        """`by_reply` also skips a call whose reply is booked under another id, as a transcript's may be."""
        self._books, self._database = books, books.ledger.database
        self._id, self._by_reply = import_id, by_reply
        self.size = 0
        """How many calls were handed over."""

    @classmethod
    def hand_over(
        cls, books: Books, calls: Staged, *, by_reply: bool, progress: Callable[[int], None]
    ) -> Import:
        """Store the calls that the ledger lacks. Without `commit`, they never count."""
        ledger = books.ledger
        with books.writing():
            work = cls(books, new_id("import", ledger.now), by_reply=by_reply)
            values = work._id, this_process(), ledger.now, int(by_reply)
            ledger.database.write("INSERT INTO imports VALUES (?, ?, ?, ?, 0)", values)
        for number, batch in enumerate(calls.batches(BATCH)):
            with books.reading():
                known = _present(ledger.database, "id", batch)
                if known and not by_reply:
                    _refuse_other_calls(ledger.database, unpack(pack(map(batch.__getitem__, known))))
            new = [call for call_id, call in batch.items() if call_id not in known]
            row = work._id, number, zlib.compress(pack(new), 1)
            with books.writing():
                work._renew()
                if new:
                    ledger.database.write("INSERT INTO import_batches VALUES (?, ?, ?)", row)
            work.size += len(new)
            progress(min(calls.count, (number + 1) * BATCH))
        return work

    def commit(self) -> None:
        """From here on all its calls get booked, by this process or by another."""
        with self._books.writing():
            self._renew()
            self._database.write("UPDATE imports SET whole = 1 WHERE id = ?", (self._id,))

    def book(self, progress: Callable[[int], None] = lambda done: None) -> Imported:
        result, done = Imported(), 0
        while True:
            with self._books.writing():
                batch = self._take_batch()
                new = self._add(batch)
            if not batch:
                break
            result.added += len(new)
            for call in new:
                result.cost += call.cost
                result.list_cost += call.list_cost
                result.first, result.last = result.first or call.at, call.at
            progress(done := done + len(batch))
            time.sleep(PAUSE_SECONDS)
        with suppress(LedgerError):
            keep_up(self._books.ledger, patient=True)
        return result

    def _renew(self) -> None:
        if not self._note_life():
            raise LedgerError("This import stood still for over a minute, and was given up; run it again.")

    def _note_life(self) -> bool:
        sql = "UPDATE imports SET owner = ?, seen_at = ? WHERE id = ?"
        return self._database.execute(sql, (this_process(), self._books.ledger.now, self._id)).rowcount > 0

    def _take_batch(self) -> list[Call]:
        """With none left, the import is over."""
        sql = "SELECT number, calls FROM import_batches WHERE import_id = ? ORDER BY number LIMIT 1"
        row = self._database.execute(sql, (self._id,)).fetchone()
        if row is None:
            _discard(self._database, self._id)
            return []
        self._note_life()
        sql = "DELETE FROM import_batches WHERE import_id = ? AND number = ?"
        self._database.write(sql, (self._id, row[0]))
        return unpack(zlib.decompress(row[1]))

    def _add(self, batch: list[Call]) -> list[Call]:
        ids = _present(self._database, "id", [call.id for call in batch])
        asked = [call.reply_id for call in batch if call.reply_id and self._by_reply]
        replies, new = _present(self._database, "reply_id", asked), []
        for call in batch:
            if call.id not in ids and call.reply_id not in replies:
                self._books.ledger.calls.append(call)
                new.append(call)
                if call.reply_id and self._by_reply:
                    replies.add(call.reply_id)
        # The meters and the alerts' marks move with each batch, so the cap holds and nothing is raised.
        for labels in _covering_labels(new):
            self._books.notice(labels, quiet=True)
        return new


def _stopped_imports(books: Books) -> list[Import]:
    """Those that were committed and then left, to be booked. The other abandoned ones are discarded."""
    ledger = books.ledger

    def abandoned() -> list[tuple[str, int, int]]:
        sql = "SELECT id, by_reply, whole, owner, seen_at FROM imports ORDER BY id"
        rows = ledger.database.execute(sql).fetchall()
        return [row[:3] for row in rows if is_dead(row[3]) or row[4] < ledger.now - SILENCE]

    with books.reading():
        found = abandoned()
    if not all(whole for *_, whole in found):
        with suppress(LedgerError), books.writing(patient=False):
            for import_id, _, whole in abandoned():
                if not whole:
                    _discard(ledger.database, import_id)
    return [
        Import(books, import_id, by_reply=bool(by_reply)) for import_id, by_reply, whole in found if whole
    ]


def finish_imports(books: Books, announce: Callable[[], None] = lambda: None) -> None:
    """For before totals are read, so that none holds part of a file."""
    for work in _stopped_imports(books):
        announce()
        work.book()


def _discard(database: Database, import_id: str) -> None:
    database.write("DELETE FROM import_batches WHERE import_id = ?", (import_id,))
    database.write("DELETE FROM imports WHERE id = ?", (import_id,))


def _present(database: Database, column: str, values: Collection[str]) -> set[str]:
    if not values:
        return set()
    sql = f"SELECT {column} FROM calls WHERE {column} IN (?{', ?' * (len(values) - 1)})"
    return {row[0] for row in database.execute(sql, list(values)).fetchall()}


def _refuse_other_calls(database: Database, calls: list[Call]) -> None:
    """Two logs may use the same ids. A correction changes only counts, and a spreadsheet only times."""
    by_id = {call.id: call for call in calls}
    sql = f"SELECT id, at, input_tokens, output_tokens FROM calls WHERE id IN (?{', ?' * (len(calls) - 1)})"
    for call_id, at, *counts in database.execute(sql, list(by_id)).fetchall():
        call = by_id[call_id]
        if at != call.at and counts != [call.input_tokens, call.output_tokens]:
            raise BadRequest(
                f"The ledger has another call with the id {call_id[:80]!r}; give this file's calls ids of "
                "their own, or remove its ids. Nothing was imported."
            )


def _covering_labels(calls: list[Call]) -> Iterator[Labels]:
    """Enough to reach every bucket that these calls fill. A bucket goes by one label, and perhaps a key."""
    reached: set[tuple[int, str | None, str | None]] = set()
    for labels in {labels_of(call) for call in calls if call.billing != "free"}:
        buckets = {(place, value, labels.key) for place, value in enumerate(astuple(labels))}
        if not buckets <= reached:
            reached |= buckets
            yield labels
