"""Booking calls that were made elsewhere: all are read and checked before the first is added."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager

import msgspec
from msgspec import Struct

from router.booking import Books
from router.booking.rows import labels_of
from router.budget.windows import iso
from router.errors import BadRequest, LedgerError
from router.pricing.money import MOST_DOLLARS
from router.reports.queries import keep_up
from router.types import DOLLAR, MINUTE, SECOND, Call, Micros, Nanos

BATCH = 2000
"""Calls in one transaction, which is as long as a running proxy has to wait."""
PAUSE_SECONDS = 0.026
"""Between batches. A writer that is waiting for SQLite's lock tries again within this time."""
CLOCK_SKEW = 5 * MINUTE
EARLIEST: Micros = 946_684_800 * SECOND


class Imported(Struct):
    added: int = 0
    skipped: int = 0
    """Those that the ledger had already."""
    cost: Nanos = 0
    list_cost: Nanos = 0
    first: Micros | None = None
    last: Micros | None = None


def check_time(at: Micros, now: Micros) -> None:
    if at < EARLIEST:
        raise BadRequest("its date is before the year 2000; check how the time is written")
    if at > now + CLOCK_SKEW:
        raise BadRequest(f"its date is in the future (it is {iso(now)[:16]} UTC); check it and its time zone")


class Staged:
    """Calls that wait in a temporary file."""

    def __init__(self, spool: sqlite3.Connection, count: int) -> None:
        self._spool, self.count = spool, count

    def batches(self) -> Iterator[list[Call]]:
        """In order of time, so that they land together in the ledger's indexes."""
        decode = msgspec.msgpack.Decoder(tuple).decode
        rows = self._spool.execute("SELECT call FROM calls ORDER BY at, rowid")
        while batch := rows.fetchmany(BATCH):
            yield [Call(**dict(zip(Call.__struct_fields__, decode(row[0]), strict=True))) for row in batch]


@contextmanager
def staged(calls: Iterable[Call], now: Micros) -> Iterator[Staged]:
    """The ledger is not touched, so whatever `calls` raises leaves it as it was."""

    def rows() -> Iterator[tuple[Micros, bytes]]:
        cost = 0
        for call in calls:
            if (cost := cost + max(call.cost, call.list_cost)) > MOST_DOLLARS * DOLLAR:
                raise BadRequest(f"That is over ${MOST_DOLLARS:,}; check the counts. Nothing was imported.")
            try:
                check_time(call.at, now)
            except BadRequest as error:
                raise BadRequest(f"Call {call.id}: {error}. Nothing was imported.") from None
            yield call.at, msgspec.msgpack.encode(msgspec.structs.astuple(call))

    with closing(sqlite3.connect("")) as spool:
        try:
            spool.execute("CREATE TABLE calls (at, call)")
            count = spool.executemany("INSERT INTO calls VALUES (?, ?)", rows()).rowcount
            spool.execute("CREATE INDEX calls_by_time ON calls (at)")
        except sqlite3.OperationalError as error:
            raise LedgerError(
                f"The calls cannot be set aside ({error}); point TMPDIR at a disk with room. "
                "Nothing was imported."
            ) from None
        yield Staged(spool, count)


def book(
    books: Books,
    calls: Staged,
    *,
    by_reply: bool = False,
    progress: Callable[[int], None] = lambda done: None,
) -> Imported:
    """`by_reply` also skips a call whose reply is booked under another id, as a transcript's may be."""
    ledger, result = books.ledger, Imported()
    for batch in calls.batches():
        with books.reading():
            new = _unknown(books, batch)
        if new:
            # The meters and the alerts' marks move with each batch, so the cap holds and nothing is raised.
            with books.writing():
                new = [
                    call
                    for call in new
                    if not (by_reply and call.reply_id and ledger.calls.with_reply(call.reply_id))
                    and ledger.calls.add(call)
                ]
                for labels in {labels_of(call) for call in new if call.billing != "free"}:
                    books.notice(labels, quiet=True)
        result.added += len(new)
        result.skipped += len(batch) - len(new)
        for call in new:
            result.cost += call.cost
            result.list_cost += call.list_cost
            result.first, result.last = result.first or call.at, call.at
        progress(result.added + result.skipped)
        if new and len(batch) == BATCH:
            time.sleep(PAUSE_SECONDS)
    keep_up(ledger, patient=True)
    return result


def _unknown(books: Books, batch: list[Call]) -> list[Call]:
    sql = f"SELECT id FROM calls WHERE id IN (?{', ?' * (len(batch) - 1)})"
    known = {row[0] for row in books.ledger.database.execute(sql, [call.id for call in batch]).fetchall()}
    return [call for call in batch if call.id not in known]
