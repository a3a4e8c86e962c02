"""The one set of queries behind every report, the advice, the dashboards and the Python API.

with select(ledger, Labels(project="shop"), days=30) as calls:
    calls.total().cost, calls.by("day", "engine").groups, calls.by("session", limit=5), calls.recent(20)
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta, tzinfo
from itertools import count
from typing import Any

import numpy as np
from msgspec.structs import asdict

from router.budget.windows import midnight, to_datetime
from router.config.budgets import local_zone
from router.reports.calendar import GRAIN, time_name
from router.reports.totals import TIMES, Breakdown, Dimension, Group, Period, Totals
from router.store.blocks import BLOCK_ROWS, Block, Blocks, Numbers, fill
from router.store.calls import from_row
from router.store.ledger import Ledger
from router.store.meters import END_OF_TIME
from router.types import Call, Labels, Micros

EVERYONE = Labels()
MEASURES = Totals.__struct_fields__
PROMPT = ("input_tokens", "cache_read_tokens", "cache_create_tokens")

Measure = Callable[[Block], Sequence[Numbers | None]]
"""Some figures for each call of a block. None stands for zeros."""


@contextmanager
def select(
    ledger: Ledger,
    labels: Labels = EVERYONE,
    *,
    days: int | None = None,
    since: Micros = 0,
    until: Micros = END_OF_TIME,
    zone: tzinfo | None = None,
) -> Iterator["Selection"]:
    """The calls that have all these labels, as they stand at one moment. It opens its own transaction.

    `days` are local days, the last of them being today, or the one that ends at `until`.
    """
    zone = zone or local_zone()
    with ledger.transaction(write=False):
        if days is not None:
            last = to_datetime(min(ledger.now, until - 1)).astimezone(zone).date()
            since = max(since, midnight(last - timedelta(days=days - 1), zone))
        selection = Selection(ledger, labels, Period(since, until), zone)
        gaps = selection.blocks.gaps
        if all(gap.calls < BLOCK_ROWS // 2 for gap in gaps):
            yield selection
            return
    fill(ledger, gaps)
    with ledger.transaction(write=False):
        yield Selection(ledger, labels, Period(since, until), zone)


def keep_up(ledger: Ledger, *, patient: bool = False) -> None:
    """Do now the work that new calls would leave for the next report."""
    with ledger.transaction(write=False):
        gaps = Blocks(ledger.database, 0, END_OF_TIME).gaps
    fill(ledger, gaps, patient=patient)


def recent_calls(ledger: Ledger, limit: int, labels: Labels = EVERYONE) -> list[Call]:
    """Newest first. Call it inside a transaction."""
    return _newest(ledger, limit, *matching(labels, Period(0, END_OF_TIME)))


def matching(labels: Labels, period: Period) -> tuple[str, list[object]]:
    """A condition on `calls`, and its parameters."""
    given = _given(labels)
    where = " AND ".join([*(f"{label} = ?" for label in given), "at >= ? AND at < ?"])
    return where, [*given.values(), *period]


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
        names, sums = self.sums(dimensions, MEASURES, _stored)
        of = dict(zip(MEASURES, sums, strict=True))
        order = np.flatnonzero(of["calls"] + of["failures"])
        found = len(order)
        if dimensions and dimensions[0] in TIMES:
            kept = sorted(order.tolist(), key=lambda row: _sortable(names[row]))[-(limit or found) :]
        else:
            ranks = [of[name] for name in ("cost", "plan_value", "calls")]
            if limit and found > limit:
                order = order[ranks[0][order] >= np.partition(ranks[0][order], -limit)[-limit]]
            kept = order[np.lexsort([-rank[order] for rank in reversed(ranks)])][:limit].tolist()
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
        self, dimensions: Sequence[Dimension], columns: Sequence[str], measure: Measure, count_of: int = 0
    ) -> tuple[list[Any], list[Numbers]]:
        """The groups' names (tuples, unless there is one dimension), and each figure's sum for each.

        `measure` reads `columns`, and gives as many figures, or else `count_of`. A group may be empty.
        """
        given = _given(self.labels)
        ids: dict[object, int] = defaultdict(count().__next__)
        sums = [np.zeros(1, np.int64) for _ in range(count_of or len(columns))]
        wanted = {"at", *columns, *given, *(name for name in dimensions if name not in TIMES)}
        for block in self.blocks.read(sorted(wanted)):
            rows = self._rows(block, given)
            if rows is None:
                continue
            codes, names = self._groups(block, dimensions, rows)
            places = np.fromiter(map(ids.__getitem__, names), np.int64, len(names))[codes]
            if len(ids) > len(sums[0]):
                sums = [np.concatenate((row, np.zeros(len(ids), np.int64))) for row in sums]
            for row, figures in zip(sums, measure(block), strict=True):
                if figures is not None and len(names) == 1:
                    row[places[0]] += figures[rows].sum()
                elif figures is not None:
                    np.add.at(row, places, figures[rows])
        return list(ids), [row[: len(ids)] for row in sums]

    def _extent(self) -> Period | None:
        sql = f"SELECT at FROM calls WHERE {self._where} ORDER BY at {{}} LIMIT 1"
        first, last = (
            self._ledger.database.execute(sql.format(order), self._values).fetchone()
            for order in ("ASC", "DESC")
        )
        return Period(first[0], last[0] + 1) if first else None

    def _rows(self, block: Block, given: dict[str, str]) -> slice | Numbers | None:
        """Those that are selected, if any are."""
        start, stop = np.searchsorted(block.numbers("at"), self.period).tolist()
        if not given:
            return slice(start, stop) if start < stop else None
        chosen = np.ones(stop - start, bool)
        for label, value in given.items():
            if value not in (names := block.names(label)):
                return None
            chosen &= block.numbers(label)[start:stop] == names.index(value)
        return np.flatnonzero(chosen) + start if chosen.any() else None

    def _groups(
        self, block: Block, dimensions: Sequence[Dimension], rows: slice | Numbers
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

    def _coded(self, block: Block, dimension: Dimension, rows: slice | Numbers) -> tuple[Numbers, list[Any]]:
        if dimension not in TIMES:
            return block.numbers(dimension)[rows], block.names(dimension)
        grains = block.numbers("at")[rows] // GRAIN
        starts = np.flatnonzero(np.diff(grains, prepend=-1))
        ids: dict[str, int] = defaultdict(count().__next__)
        codes = [ids[time_name(dimension, grain * GRAIN, self.zone)] for grain in grains[starts].tolist()]
        return np.repeat(codes, np.diff(starts, append=len(grains))), list(ids)


def prompts_of(block: Block) -> Numbers:
    """The length of each call's prompt, from the columns in PROMPT."""
    plain, read, written = map(block.numbers, PROMPT)
    return plain + read + written


def _stored(block: Block) -> list[Numbers | None]:
    return [block.numbers(name) if block.has(name) else None for name in MEASURES]


def _sortable(name: str | tuple[str | None, ...]) -> list[str]:
    return [name] if isinstance(name, str) else [part or "" for part in name]


def _given(labels: Labels) -> dict[str, str]:
    return {label: value for label, value in asdict(labels).items() if value is not None}


def _newest(ledger: Ledger, limit: int, where: str, values: list[object]) -> list[Call]:
    sql = f"SELECT * FROM calls WHERE {where} ORDER BY at DESC LIMIT ?"
    return [from_row(row) for row in ledger.database.execute(sql, (*values, limit)).fetchall()]
