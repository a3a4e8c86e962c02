"""Copies of the calls by column, a few thousand to a block, which add up many times faster than rows.

Booking a call never touches them. A block is used only while its span of time holds as many calls and
amendments as when it was made, so a late, back-dated or corrected call makes it stale at once.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from router.errors import LedgerError
from router.store.database import Database, Row
from router.store.ledger import Ledger
from router.types import Micros

BLOCK_ROWS = 8192

_FORESEEN = "estimated_cost IS NOT NULL AND billing = 'paid' AND outcome NOT IN ('error', 'cached')"
NUMBERS = {
    "at": "at",
    "calls": "CASE WHEN outcome = 'error' THEN 0 ELSE 1 END",
    "failures": "CASE WHEN outcome = 'error' THEN 1 ELSE 0 END",
    "reused": "CASE WHEN outcome = 'cached' THEN 1 ELSE 0 END",
    "estimated_calls": "CASE WHEN estimated THEN 1 ELSE 0 END",
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_tokens",
    "cache_create_tokens": "cache_create_tokens",
    "cache_create_long_tokens": "cache_create_long_tokens",
    "cost": "cost",
    "estimated_part": "CASE WHEN estimated THEN cost ELSE 0 END",
    "plan_value": "CASE WHEN billing = 'subscription' AND outcome <> 'cached' THEN list_cost ELSE 0 END",
    "cache_saving": "CASE WHEN outcome = 'cached' THEN 0 ELSE cache_saving END",
    "reuse_saving": "CASE WHEN outcome = 'cached' THEN list_cost ELSE 0 END",
    "foreseen": f"CASE WHEN {_FORESEEN} THEN estimated_cost ELSE 0 END",
    "foreseen_actual": f"CASE WHEN {_FORESEEN} THEN cost ELSE 0 END",
}
TEXTS = {
    **{name: name for name in ("engine", "model", "billing", "outcome", "mode")},
    **{name: name for name in ("session", "wave", "project", "agent", "key")},
    "task": "task_type",
}
SESSION_HASHES = "session hashes"
"""A number for each of a block's session names, by which very many are matched without being read."""
_SELECT = f"SELECT {', '.join((*NUMBERS.values(), *TEXTS.values()))} FROM calls"

Numbers = NDArray[np.int64]
Packed = dict[str, bytes]
"""Columns by name. A text column is a code for each row, and under `NAME names`, what the codes mean."""


class Span(NamedTuple):
    starts: Micros
    ends: Micros
    calls: int
    amendments: int


class Block:
    """Calls in order of time."""

    def __init__(self, packed: Packed, size: int) -> None:
        self._packed, self.size = packed, size
        self._names: dict[str, list[str | None]] = {}

    def numbers(self, name: str) -> Numbers:
        if not self.has(name):
            return np.zeros(self.size, np.int64)
        data = self._packed[name]
        return np.frombuffer(data, f"<i{len(data) // self.size}").astype(np.int64)

    def session_hashes(self) -> Numbers:
        return np.frombuffer(self._packed[SESSION_HASHES], "<i8")

    def has(self, name: str) -> bool:
        """False for a column of zeros."""
        return bool(self._packed[name])

    def names(self, name: str) -> list[str | None]:
        if name not in self._names:
            self._names[name] = msgspec.json.decode(self._packed[f"{name} names"])
        return self._names[name]


class Blocks:
    """Every call of a period, and some around it. Use it inside the transaction that made it."""

    def __init__(self, database: Database, since: Micros, until: Micros) -> None:
        self._database = database
        self._saved: list[Span] = []
        self.gaps: list[Span] = []
        """The stretches that no block covers."""
        sql = "SELECT * FROM blocks WHERE ends > ? AND starts < ? ORDER BY starts"
        for span in map(Span._make, database.execute(sql, (since, until)).fetchall()):
            if span == _span(database, span.starts, span.ends):
                self._saved.append(span)
        edges = [since, *(edge for span in self._saved for edge in span[:2]), until]
        for starts, ends in zip(edges[::2], edges[1::2], strict=True):
            if starts < ends and (gap := _span(database, starts, ends)).calls:
                self.gaps.append(gap)
        self._unsaved: list[Block] | None = None

    def read(self, columns: Sequence[str]) -> Iterator[Block]:
        """In no set order. Only these columns are sure to be there."""
        names = [*columns, *(f"{name} names" for name in columns if name in TEXTS)]
        sql = (
            f"SELECT name, data FROM block_columns WHERE starts = ? AND name IN (?{', ?' * (len(names) - 1)})"
        )
        for span in self._saved:
            yield Block(dict(self._database.execute(sql, (span.starts, *names)).fetchall()), span.calls)
        if self._unsaved is None:
            self._unsaved = []
            for starts, ends, *_ in self.gaps:
                while made := _make(self._database, starts, ends):
                    self._unsaved.append(Block(made[1], made[0].calls))
                    starts = made[0].ends
        yield from self._unsaved


def fill(ledger: Ledger, gaps: Sequence[Span], *, patient: bool = False) -> None:
    """Save blocks for the gaps, holding the write lock only to store each. If it is taken, leave them."""
    with suppress(LedgerError):
        for starts, ends, calls, _ in gaps:
            # What is left over stays as rows, until more calls have come to fill a block.
            while calls >= BLOCK_ROWS // 2:
                with ledger.transaction(write=False):
                    made = _make(ledger.database, starts, ends)
                if made is None:
                    break
                with ledger.transaction(write=True, patient=patient):
                    _save(ledger.database, *made)
                starts, calls = made[0].ends, calls - made[0].calls


def _span(database: Database, starts: Micros, ends: Micros) -> Span:
    sql = """SELECT (SELECT COUNT(*) FROM calls WHERE at >= ? AND at < ?),
                    (SELECT COUNT(*) FROM amendments WHERE at >= ? AND at < ?)"""
    return Span(starts, ends, *database.execute(sql, (starts, ends, starts, ends)).fetchone())


def _make(database: Database, starts: Micros, ends: Micros) -> tuple[Span, Packed] | None:
    """The first block of a stretch. Calls of the same microsecond stay together."""
    sql = "SELECT at FROM calls WHERE at >= ? AND at < ? ORDER BY at LIMIT 1 OFFSET ?"
    last = database.execute(sql, (starts, ends, BLOCK_ROWS - 1)).fetchone()
    sql = f"{_SELECT} WHERE at >= ? AND at < ? ORDER BY at"
    rows: list[Row] = database.execute(sql, (starts, last[0] + 1 if last else ends)).fetchall()
    if not rows:
        return None
    packed = {}
    for name, values in zip((*NUMBERS, *TEXTS), zip(*rows, strict=True), strict=True):
        if name in TEXTS:
            codes: dict[str | None, int] = defaultdict(count().__next__)
            packed[name] = _pack(np.fromiter(map(codes.__getitem__, values), np.int64, len(rows)))
            packed[f"{name} names"] = msgspec.json.encode(list(codes))
            if name == "session":
                packed[SESSION_HASHES] = np.fromiter(map(_hash, codes), "<u8", len(codes)).tobytes()
        else:
            packed[name] = _pack(np.fromiter(values, np.int64, len(rows)))
    return _span(database, rows[0][0], rows[-1][0] + 1), packed


def _hash(name: str | None) -> int:
    return 0 if name is None else xxh3_64_intdigest(name.encode())


def _pack(numbers: Numbers) -> bytes:
    largest = int(np.abs(numbers).max())
    width = next(width for width in (1, 2, 4, 8) if largest < 2 ** (8 * width - 1))
    return numbers.astype(f"<i{width}").tobytes() if largest else b""


def _save(database: Database, span: Span, packed: Packed) -> None:
    overlapping = "FROM blocks WHERE ends > ? AND starts < ?"
    database.execute(f"DELETE FROM block_columns WHERE starts IN (SELECT starts {overlapping})", span[:2])
    database.execute(f"DELETE {overlapping}", span[:2])
    database.execute("INSERT INTO blocks VALUES (?, ?, ?, ?)", span)
    database.executemany(
        "INSERT INTO block_columns VALUES (?, ?, ?)", [(span.starts, *column) for column in packed.items()]
    )
