"""The one set of queries behind every report, the advice, the dashboards and the Python API.

with select(ledger, Labels(project="shop"), days=30) as calls:
    calls.total().cost, calls.by("day", "engine").groups, calls.by("session", limit=5), calls.recent(20)
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import tzinfo
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from router.config.budgets import local_zone
from router.reports.calendar import GRAIN, time_name
from router.reports.filters import given, last_days, matching
from router.reports.totals import END_OF_TIME, TIMES, Breakdown, Dimension, Group, Period, Totals
from router.store.blocks import BLOCK_ROWS, SESSION_HASHES, TEXTS, Block, Blocks, Numbers, fill
from router.store.calls import from_row
from router.store.ledger import Ledger
from router.types import Call, Labels, Micros

EVERYONE = Labels()
MEASURES = Totals.__struct_fields__
RANKS = ("cost", "plan_value", "calls")
"""What makes one group dearer than another, in order."""
PROMPT = ("input_tokens", "cache_read_tokens", "cache_create_tokens")

Measure = Callable[[Block], Sequence[Numbers | None]]
"""Some figures for each call of a block. None stands for zeros."""


class Slices(NamedTuple):
    """A dimension: equal lengths of time, numbered from zero."""

    since: Micros
    length: Micros


class _Sessions(NamedTuple):
    """A dimension: the sessions with these hashes, and one group named `_OTHERS` for all the rest."""

    hashes: Numbers


_OTHERS = sentinel("_OTHERS")
_Grouping = Dimension | Slices | _Sessions


@contextmanager
def select(
    ledger: Ledger,
    labels: Labels = EVERYONE,
    *,
    days: int | None = None,
    since: Micros = 0,
    until: Micros = END_OF_TIME,
    zone: tzinfo | None = None,
) -> Iterator[Selection]:
    """The calls that have all these labels, as they stand at one moment. It opens its own transaction.

    `days` are local days, the last of them being today, or the one that ends at `until`.
    """
    zone = zone or local_zone()
    with ledger.transaction(write=False):
        period = last_days(days, Period(since, until), ledger.now, zone)
        selection = Selection(ledger, labels, period, zone)
        gaps = selection.blocks.gaps
        if all(gap.calls < BLOCK_ROWS // 2 for gap in gaps):
            yield selection
            return
    fill(ledger, gaps)
    with ledger.transaction(write=False):
        yield Selection(ledger, labels, period, zone)


def keep_up(ledger: Ledger, *, patient: bool = False) -> None:
    """Do now the work that new calls would leave for the next report."""
    with ledger.transaction(write=False):
        gaps = Blocks(ledger.database, 0, END_OF_TIME).gaps
    fill(ledger, gaps, patient=patient)


def recent_calls(ledger: Ledger, limit: int, labels: Labels = EVERYONE) -> list[Call]:
    """Newest first. Call it inside a transaction."""
    return _newest(ledger, limit, *matching(labels, Period(0, END_OF_TIME)))


class Selection:
    def __init__(self, ledger: Ledger, labels: Labels, period: Period, zone: tzinfo) -> None:
        self.labels, self.period, self.zone, self.now = labels, period, zone, ledger.now
        self._ledger = ledger
        self._where, self._values = matching(labels, period)
        self.extent = self._extent()
        """From its first call to just after its last. None if there are none."""
        self.blocks = Blocks(ledger.database, *(self.extent or (0, 0)))

    def total(self) -> Totals:
        return self.by().total

    def by(self, *dimensions: Dimension, limit: int | None = None) -> Breakdown:
        """A limit keeps the dearest groups, or the latest if the first dimension is a time."""
        dearest = self._dearest_sessions(limit) if limit and dimensions == ("session",) else None
        names, sums = self.sums([dearest[0]] if dearest else dimensions, MEASURES)
        of = dict(zip(MEASURES, sums, strict=True))
        order = np.flatnonzero(of["calls"] + of["failures"])
        found = dearest[1] if dearest else len(order)
        if dearest and _OTHERS in names:
            order = order[order != names.index(_OTHERS)]
        if dimensions and dimensions[0] in TIMES:
            kept = sorted(order.tolist(), key=lambda row: _sortable(names[row]))[-(limit or found) :]
        else:
            kept = _dearest(order, [of[name] for name in RANKS], limit).tolist()
        shown, total = np.array([row[kept] for row in sums]), np.array([row.sum() for row in sums])
        groups = [
            Group((names[row],) if len(dimensions) == 1 else names[row], Totals(*figures))
            for row, figures in zip(kept, shown.T.tolist(), strict=True)
        ]
        rest = Totals(*(total - shown.sum(axis=1)).tolist())
        return Breakdown(groups, found - len(kept), rest, Totals(*total.tolist()))

    def recent(self, limit: int) -> list[Call]:
        """Newest first."""
        return _newest(self._ledger, limit, self._where, self._values)

    def sums(
        self,
        dimensions: Sequence[_Grouping],
        columns: Sequence[str],
        measure: Measure | None = None,
        figures: int = 0,
        *,
        sparse: bool = False,
    ) -> tuple[list[Any], list[Numbers]]:
        """The groups' names (tuples, unless there is one dimension), and each figure's sum for each.

        The figures are the columns, or what `measure` makes of them: as many, unless `figures` says.
        `sparse` counts only the calls whose first figure is above zero. A group may be empty.
        """
        ids: dict[object, int] = defaultdict(count().__next__)
        sums = [np.zeros(1, np.int64) for _ in range(figures or len(columns))]
        texts = [name for name in TEXTS if name in dimensions]
        if any(isinstance(dimension, _Sessions) for dimension in dimensions):
            texts += "session", SESSION_HASHES
        for block, rows in self._blocks(*columns, *texts):
            measured = measure(block) if measure else _stored(block, columns)
            if sparse:
                if measured[0] is None:
                    continue
                rows = np.arange(block.size)[rows][measured[0][rows] > 0]
                if not len(rows):
                    continue
            codes, names = self._groups(block, dimensions, rows)
            places = np.fromiter(map(ids.__getitem__, names), np.int64, len(names))[codes]
            if len(ids) > len(sums[0]):
                sums = [np.concatenate((row, np.zeros(len(ids), np.int64))) for row in sums]
            for row, numbers in zip(sums, measured, strict=True):
                if numbers is not None and len(names) == 1:
                    row[places[0]] += numbers[rows].sum()
                elif numbers is not None:
                    np.add.at(row, places, numbers[rows])
        return list(ids), [row[: len(ids)] for row in sums]

    def _dearest_sessions(self, limit: int) -> tuple[_Sessions, int] | None:
        """With how many there are in all. Hashes only pick them: the sums that are shown go by name."""
        parts = []
        for block, rows in self._blocks("session", SESSION_HASHES, *RANKS):
            hashes, codes = block.session_hashes(), block.numbers("session")[rows]
            part = np.zeros((len(RANKS), len(hashes)), np.int64)
            for row, name in zip(part, RANKS, strict=True):
                np.add.at(row, codes, block.numbers(name)[rows])
            parts.append(np.vstack((hashes, part))[:, np.bincount(codes, minlength=len(hashes)) > 0])
        if not parts:
            return None
        table = np.concatenate(parts, axis=1)
        parts.clear()
        order = np.argsort(table[0])
        hashes = table[0][order]
        starts = np.flatnonzero(np.concatenate(([True], hashes[1:] != hashes[:-1])))
        ranks = [np.add.reduceat(row[order], starts) for row in table[1:]]
        return _Sessions(hashes[starts[_dearest(np.arange(len(starts)), ranks, limit)]]), len(starts)

    def _blocks(self, *columns: str) -> Iterator[tuple[Block, slice | Numbers]]:
        """Each that has selected calls, with their rows."""
        for block in self.blocks.read(sorted({"at", *columns, *given(self.labels)})):
            if (rows := self._rows(block)) is not None:
                yield block, rows

    def _extent(self) -> Period | None:
        sql = f"SELECT at FROM calls WHERE {self._where} ORDER BY at {{}} LIMIT 1"
        first, last = (
            self._ledger.database.execute(sql.format(order), self._values).fetchone()
            for order in ("ASC", "DESC")
        )
        return Period(first[0], last[0] + 1) if first else None

    def _rows(self, block: Block) -> slice | Numbers | None:
        """Those that are selected, if any are."""
        start, stop = np.searchsorted(block.numbers("at"), self.period).tolist()
        if self.labels == EVERYONE:
            return slice(start, stop) if start < stop else None
        chosen = np.ones(stop - start, bool)
        for label, value in given(self.labels).items():
            if value not in (names := block.names(label)):
                return None
            chosen &= block.numbers(label)[start:stop] == names.index(value)
        return np.flatnonzero(chosen) + start if chosen.any() else None

    def _groups(
        self, block: Block, dimensions: Sequence[_Grouping], rows: slice | Numbers
    ) -> tuple[Numbers, Sequence[object]]:
        """A code for each row, and what each code names."""
        parts = [self._coded(block, dimension, rows) for dimension in dimensions]
        if len(parts) < 2:
            return parts[0] if parts else (np.zeros(1, np.int64), [()])
        shape = [len(names) for _, names in parts]
        found, codes = np.unique(
            np.ravel_multi_index([codes for codes, _ in parts], shape), return_inverse=True
        )
        each = zip(parts, np.unravel_index(found, shape), strict=True)
        return codes, list(
            zip(*(map(names.__getitem__, at.tolist()) for (_, names), at in each), strict=True)
        )

    def _coded(self, block: Block, dimension: _Grouping, rows: slice | Numbers) -> tuple[Numbers, list[Any]]:
        if isinstance(dimension, Slices):
            codes = (block.numbers("at")[rows] - dimension.since) // dimension.length
            return codes, list(range(int(codes[-1]) + 1))
        if isinstance(dimension, _Sessions):
            wanted = np.flatnonzero(np.isin(block.session_hashes(), dimension.hashes))
            recoded = np.zeros(len(block.session_hashes()), np.int64)
            recoded[wanted] = np.arange(1, len(wanted) + 1)
            named = [block.names("session")[code] for code in wanted.tolist()]
            return recoded[block.numbers("session")[rows]], [_OTHERS, *named]
        if dimension not in TIMES:
            codes, names = block.numbers(dimension)[rows], block.names(dimension)
            if len(codes) < len(names) * 2 and len(codes) < block.size // 2:
                # Looking a name up is the dear part, and most of these are not needed.
                used, codes = np.unique(codes, return_inverse=True)
                names = [names[code] for code in used.tolist()]
            return codes, names
        grains = block.numbers("at")[rows] // GRAIN
        starts = np.flatnonzero(np.diff(grains, prepend=-1))
        ids: dict[str, int] = defaultdict(count().__next__)
        runs = [ids[time_name(dimension, grain * GRAIN, self.zone)] for grain in grains[starts].tolist()]
        return np.repeat(runs, np.diff(starts, append=len(grains))), list(ids)


def prompts_of(block: Block) -> Numbers:
    """The length of each call's prompt, from the columns in PROMPT."""
    plain, read, written = map(block.numbers, PROMPT)
    return plain + read + written


def _dearest(rows: Numbers, ranks: Sequence[Numbers], limit: int | None) -> Numbers:
    """In order. Only those that can be within the limit are sorted."""
    if limit and len(rows) > limit:
        first = ranks[0][rows]
        least = np.partition(first, -limit)[-limit]
        sure, tied = rows[first > least], rows[first == least]
        room = limit - len(sure)
        rows = np.concatenate((sure, _dearest(tied, ranks[1:], room) if ranks[1:] else tied[:room]))
    return rows[np.lexsort([-rank[rows] for rank in reversed(ranks)])]


def _stored(block: Block, columns: Sequence[str]) -> list[Numbers | None]:
    return [block.numbers(name) if block.has(name) else None for name in columns]


def _sortable(name: str | tuple[str | None, ...]) -> list[str]:
    return [name] if isinstance(name, str) else [part or "" for part in name]


def _newest(ledger: Ledger, limit: int, where: str, values: list[object]) -> list[Call]:
    sql = f"SELECT * FROM calls WHERE {where} ORDER BY at DESC LIMIT ?"
    return [from_row(row) for row in ledger.database.execute(sql, (*values, limit)).fetchall()]
