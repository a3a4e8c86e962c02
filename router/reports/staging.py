"""An import's calls, checked and set aside in a temporary file before the ledger is touched."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

import msgspec

from router.budget.windows import iso
from router.errors import BadRequest, LedgerError
from router.pricing.money import MOST_DOLLARS
from router.types import DOLLAR, MINUTE, SECOND, Call, Micros

CLOCK_SKEW = 5 * MINUTE
EARLIEST: Micros = 946_684_800 * SECOND


class _Packed(Call, array_like=True):
    """Read from a call's values in order."""


def unpack(calls: bytes) -> list[Call]:
    return list(msgspec.msgpack.decode(calls, type=list[_Packed]))


def pack(calls: Iterable[bytes]) -> bytes:
    """Calls from `Staged.batches`, as one value."""
    return msgspec.msgpack.encode(list(map(msgspec.Raw, calls)))


def check_time(at: Micros, now: Micros) -> None:
    if at < EARLIEST:
        raise BadRequest("its date is before the year 2000; check how the time is written")
    if at > now + CLOCK_SKEW:
        raise BadRequest(f"its date is in the future (it is {iso(now)[:16]} UTC); check it and its time zone")


class Staged:
    def __init__(self, spool: sqlite3.Connection, count: int) -> None:
        self._spool, self.count = spool, count

    def batches(self, size: int) -> Iterator[dict[str, bytes]]:
        """By id, and in order of time, so that they land together in the ledger's indexes."""
        rows = self._spool.execute("SELECT id, call FROM calls ORDER BY at, rowid")
        while batch := rows.fetchmany(size):
            yield dict(batch)


@contextmanager
def staged(calls: Iterable[Call], now: Micros) -> Iterator[Staged]:
    """The ledger is not touched, so whatever `calls` raises leaves it as it was."""

    def rows() -> Iterator[tuple[str, Micros, bytes]]:
        cost = 0
        for call in calls:
            if (cost := cost + max(call.cost, call.list_cost)) > MOST_DOLLARS * DOLLAR:
                raise BadRequest(f"That is over ${MOST_DOLLARS:,}; check the counts. Nothing was imported.")
            try:
                check_time(call.at, now)
            except BadRequest as error:
                raise BadRequest(f"Call {call.id}: {error}. Nothing was imported.") from None
            yield call.id, call.at, msgspec.msgpack.encode(msgspec.structs.astuple(call))

    with closing(sqlite3.connect("")) as spool:
        try:
            spool.execute("CREATE TABLE calls (id, at, call)")
            count = spool.executemany("INSERT INTO calls VALUES (?, ?, ?)", rows()).rowcount
            spool.execute("CREATE INDEX calls_by_time ON calls (at)")
        except sqlite3.OperationalError as error:
            raise LedgerError(
                f"The calls cannot be set aside ({error}); point TMPDIR at a disk with room. "
                "Nothing was imported."
            ) from None
        yield Staged(spool, count)
