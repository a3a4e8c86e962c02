"""Running totals, so that admission never sums the history.

A meter is a cache of one sum over `calls`. Any of them may be deleted, and is then built again from the rows.
"""

from collections.abc import Iterable

from msgspec import Struct

from router.budget.limits import Amounts, Measure
from router.budget.windows import Window
from router.store.database import Database
from router.store.scopes import rows_of, scopes_of
from router.types import Call, Micros

MOST_REMEMBERED = 50_000

AMOUNT_SQL: dict[Measure, str] = {
    "usd": "cost",
    "tokens": "input_tokens + cache_create_tokens + output_tokens",
    "output_tokens": "output_tokens",
    "requests": "CASE WHEN outcome = 'error' THEN 0 ELSE 1 END",
}
_SUMS = ", ".join(f"CAST(COALESCE(SUM({amount}), 0) AS BIGINT)" for amount in AMOUNT_SQL.values())
SAVE = """
    INSERT INTO meters VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (scope, span) DO UPDATE
    SET since = excluded.since, oldest = excluded.oldest, usd = excluded.usd, tokens = excluded.tokens,
        output_tokens = excluded.output_tokens, requests = excluded.requests
"""


class Meter(Struct, gc=False):
    since: Micros
    oldest: Micros | None
    """No call that it counts is earlier."""
    total: Amounts


Saved = tuple[str, str, Micros, Micros | None, int, int, int, int]
"""A row of the table."""


class Meters:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_scope: dict[str, dict[str, Meter]] = {}
        self.unsaved: dict[tuple[str, str], Meter] = {}
        self.saved: list[Saved] = []
        self.any_counted = self.dropped = False
        self._last_answer: tuple[object, Micros] | None = None

    def read(self, scope: str, window: Window | None, reset_at: Micros, now: Micros) -> Meter:
        span = _span(window, reset_at)
        start = max(window.start(now), reset_at) if window else reset_at
        meters = self._of(scope)
        meter = meters.get(span)
        if meter and start >= meter.since and (meter.oldest is None or meter.oldest >= start):
            return meter
        if meter and meter.oldest is not None and 0 < start - meter.oldest < now - start:
            meter.oldest, aged_out = self._age(scope, meter.since, start)
            meter.since = start
            meter.total.add(aged_out, -1)
        else:
            # It is new, or the clock went back, or so much aged out that counting the rest is quicker.
            meter = meters[span] = self.counted(scope, start)
        self.unsaved[scope, span] = meter
        return meter

    def count(self, call: Call, sign: int = 1) -> None:
        """Follow a row that was added to `calls`, or with a sign of -1, taken out."""
        self.any_counted = True
        self._last_answer = None
        amounts, scopes = Amounts.of(call), scopes_of(call)
        self._load(scopes)
        for scope in scopes:
            for span, meter in self._by_scope[scope].items():
                if call.at >= meter.since:
                    meter.total.add(amounts, sign)
                    if meter.oldest is None or call.at < meter.oldest:
                        meter.oldest = call.at
                    self.unsaved[scope, span] = meter

    def time_of_total(
        self, scope: str, since: Micros, measure: Measure, amount: int, *, backwards: bool
    ) -> Micros | None:
        """The time of the call with which the calls from `since` on first add up to `amount`."""
        question = scope, since, measure, amount, backwards
        # A refused agent asks again and again, and the answer may take a walk over many rows.
        if self._last_answer and self._last_answer[0] == question:
            return self._last_answer[1]
        rows, values = rows_of(scope)
        row = self._database.execute(
            f"""SELECT at FROM (
                    SELECT at, SUM({AMOUNT_SQL[measure]}) OVER (ORDER BY at {"DESC" * backwards}) AS total
                    FROM {rows} AND at >= ?
                ) AS running WHERE total >= ? LIMIT 1""",
            (*values, since, amount),
        ).fetchone()
        self._last_answer = row and (question, row[0])
        return row[0] if row else None

    def estimated_part(self, scope: str, since: Micros, measure: Measure) -> int:
        return self.counted(scope, since, only="AND estimated").total[measure]

    def counted(self, scope: str, since: Micros, only: str = "") -> Meter:
        """Afresh, from the rows."""
        rows, values = rows_of(scope)
        sql = f"SELECT MIN(at), {_SUMS} FROM {rows} AND at >= ? {only}"
        oldest, *total = self._database.execute(sql, (*values, since)).fetchone()
        return Meter(since, oldest, Amounts(*total))

    def wrong(self) -> tuple[int, list[str]]:
        """How many are kept, and the names of those that the rows do not bear out."""
        kept: list[Saved] = self._database.execute("SELECT * FROM meters").fetchall()
        wrong = []
        for scope, span, since, oldest, *total in kept:
            true = self.counted(scope, since)
            misses_calls = true.oldest is not None and (oldest is None or oldest > true.oldest)
            if misses_calls or true.total != Amounts(*total):
                wrong.append(f"{' of '.join(scope.splitlines())}, {span}")
        return len(kept), wrong

    def drop(self) -> None:
        """For after `calls` was changed in bulk."""
        self._database.write("DELETE FROM meters")
        self.forget()
        self.dropped = True

    def drop_span(self, window: Window | None, reset_at: Micros) -> None:
        """For after a reset. The forecasts' meters go too, or each reset would slow every later call."""
        self.save()
        span = _span(window, reset_at)
        pattern = f"% from {reset_at}" if reset_at else span
        self._database.write("DELETE FROM meters WHERE span = ? OR span LIKE ?", (span, pattern))
        self.forget()
        self.dropped = True

    def save(self) -> None:
        if self.unsaved:
            rows: list[Saved] = [
                (scope, span, meter.since, meter.oldest, *meter.total.row())
                for (scope, span), meter in self.unsaved.items()
            ]
            self._database.executemany(SAVE, rows)
            self.saved += rows
            self.unsaved.clear()

    def follow(self, saved: Iterable[Saved]) -> None:
        """Another process has written. It knew nothing of the meters that were made here and not saved."""
        for scope, _ in self.unsaved:
            self._by_scope.pop(scope, None)
        self.unsaved.clear()
        self._last_answer = None
        for scope, span, since, oldest, *total in saved:
            if scope in self._by_scope:
                self._by_scope[scope][span] = Meter(since, oldest, Amounts(*total))

    def remembered(self) -> list[Saved]:
        return [
            (scope, span, meter.since, meter.oldest, *meter.total.row())
            for scope, meters in self._by_scope.items()
            for span, meter in meters.items()
        ]

    def trim(self) -> None:
        if len(self._by_scope) > MOST_REMEMBERED:
            self.forget()

    def forget(self) -> None:
        self._by_scope.clear()
        self.unsaved.clear()
        self._last_answer = None

    def _of(self, scope: str) -> dict[str, Meter]:
        if scope not in self._by_scope:
            self._load([scope])
        return self._by_scope[scope]

    def _load(self, scopes: list[str]) -> None:
        if missing := [scope for scope in scopes if scope not in self._by_scope]:
            marks = ", ".join("?" * len(missing))
            rows = self._database.execute(f"SELECT * FROM meters WHERE scope IN ({marks})", missing)
            self._by_scope.update((scope, {}) for scope in missing)
            for scope, span, since, oldest, *total in rows.fetchall():
                self._by_scope[scope][span] = Meter(since, oldest, Amounts(*total))

    def _age(self, scope: str, since: Micros, until: Micros) -> tuple[Micros | None, Amounts]:
        """The time of the first call from `until` on, and what the calls before it add up to."""
        rows, values = rows_of(scope)
        oldest, *total = self._database.execute(
            f"""SELECT (SELECT at FROM {rows} AND at >= ? ORDER BY at LIMIT 1), {_SUMS}
                FROM {rows} AND at >= ? AND at < ?""",
            (*values, until, *values, since, until),
        ).fetchone()
        return oldest, Amounts(*total)


def _span(window: Window | None, reset_at: Micros) -> str:
    return f"{window.name if window else 'all'} from {reset_at}"
