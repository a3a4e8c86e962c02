"""Calls from an export, which states their cost, or from a usage log, which is priced here."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, get_args

import msgspec
from xxhash import xxh3_64_hexdigest

from router.booking.rows import priced
from router.budget.windows import LONGEST, to_micros
from router.config.budgets import local_zone
from router.config.document import normal, one_of, parse_flag
from router.config.prices import PriceBook
from router.config.settings import Settings
from router.decide.recorded import MOST_COST, MOST_TOKENS, recorded_call
from router.errors import RouterError
from router.reports.cells import DateOrder, read_count, read_number, read_time
from router.reports.export import AMOUNTS, UNROUNDED
from router.reports.records import COUNTS, Record, Records
from router.reports.staging import check_time
from router.types import DOLLAR, MODES, SECOND, TASK_TYPES, Billing, Call, Labels, Micros, Outcome, Usage

LONGEST_TEXT = 10_000
_LABELS = ("session_id", "wave", "project", "agent", "key")
_TEXTS = ("id", "engine", "model", "task_type", "reason", "reply_id", *_LABELS)


class LogReader:
    def __init__(
        self, settings: Settings, now: Micros, zone: tzinfo | None = None, dates: DateOrder | None = None
    ) -> None:
        """`zone` is that of times which name none. Without it, an export's are UTC and a log's are local."""
        self._settings, self._prices = settings, PriceBook(settings)
        self._now, self._zone, self._dates = now, zone, dates
        self._local_zone = local_zone()
        self._engines = {name.lower(): engine for name, engine in settings.engines.items()}

    def calls(self, records: Records) -> Iterator[Call]:
        # A nameless database lives in a temporary file, so memory stays flat however long the log is.
        with closing(sqlite3.connect("")) as seen:
            seen.execute("CREATE TABLE seen (id TEXT PRIMARY KEY, gist, line, times) WITHOUT ROWID")
            for record in records:
                try:
                    call = self._call(_parsed(record, _parsers(records.decimal_comma)))
                except (ValueError, RouterError) as error:
                    raise records.fault(error) from None
                gist = hash((call.at, call.engine, call.input_tokens, call.output_tokens, call.cost))
                first, line, times = _note(seen, call.id, gist, records.line)
                if not record.get("id"):
                    # Rows that are alike are separate calls, and keep their numbers as the log grows.
                    call.id = f"{call.id}_{times}"
                elif first != gist:
                    raise records.fault(f"line {line} has the same id, for another call; give each its own")
                yield call

    def _call(self, row: dict[str, Any]) -> Call:
        if "outcome" not in row:
            _tidy(row)
        if not row.get("engine"):
            raise ValueError(f"it names no engine; give one of {', '.join(self._settings.engines)}")
        moment = self._moment(row)
        exported = "id" in row and "cost_usd" in row
        zone = self._zone or (UTC if exported else self._local_zone)
        at = to_micros(moment if moment.tzinfo else moment.replace(tzinfo=zone))
        check_time(at, self._now)
        counts = [row.get(name, 0) for name in COUNTS]
        if counts[4] > counts[3]:
            raise ValueError("cache_create_long_tokens is a part of cache_create_tokens, and cannot be more")
        labels = Labels(*(row.get(name) or None for name in _LABELS))
        call = self._stated(row, at, labels) if "cost_usd" in row else self._priced(row, at, labels, counts)
        call.id = row.get("id", "")
        # A row's number is no id: another log has the same ones.
        if not call.id or (call.id.isdecimal() and "outcome" not in row):
            # Only what the row itself says, so that no change of settings makes it a new call.
            written = at if moment.tzinfo else to_micros(moment.replace(tzinfo=UTC))
            said = call.id, row["engine"].lower(), row.get("model"), row.get("task_type"), labels, counts
            call.id = f"log_{written:013x}{xxh3_64_hexdigest(msgspec.json.encode(said))}"
        call.outcome = row.get("outcome", "imported")
        call.mode, call.reason, call.reply_id = row.get("mode"), row.get("reason"), row.get("reply_id")
        call.estimated, call.estimated_cost = row.get("estimated", False), row.get("estimated_cost")
        call.duration = row.get("seconds")
        return call

    def _moment(self, row: dict[str, Any]) -> datetime:
        written = row.get("timestamp")
        if written is None:
            date, time = (str(row.get(name, "")) for name in ("date", "time"))
            written = time if time.startswith(date) else f"{date} {time}"
        if written == "":
            raise ValueError("it has no timestamp; give one like 2027-01-05T14:30:00Z")
        return read_time(written, self._dates)

    def _priced(self, row: dict[str, Any], at: Micros, labels: Labels, counts: list[int]) -> Call:
        for name in ("input_tokens", "output_tokens"):
            if name not in row:
                raise ValueError(f"it has no {name}; give the count, or 0")
        plain, output, read, written, long = counts
        usage = Usage(
            input=plain, output=output, cache_read=read, cache_write=written - long, cache_write_long=long
        )
        engine = self._engines.get(row["engine"].lower()) or self._settings.engine(row["engine"])
        model = row.get("model")
        if model and not model.islower() and self._prices.entry(f"{engine.engine.provider}/{model.lower()}"):
            model = model.lower()
        call = recorded_call(engine, model, usage, labels, row.get("task_type"), self._prices, at)
        if row.get("billing", call.billing) != call.billing:
            call.billing = row["billing"]
            call = priced(call, [(usage, self._prices.tariff(call.model))])
        return call

    def _stated(self, row: dict[str, Any], at: Micros, labels: Labels) -> Call:
        """It needs no settings, so that the calls of an engine that is gone still load."""
        cost, listed = row["cost_usd"], row.get("list_cost_usd", row["cost_usd"])
        engine = None if "billing" in row and "model" in row else self._engines.get(row["engine"].lower())
        unpaid: Billing = "subscription" if listed else engine.engine.billing if engine else "free"
        if cost and row.get("billing", "paid") != "paid":
            raise ValueError(f"it has a cost, but its billing is {row['billing']}; change one of the two")
        return Call(
            id="",
            at=at,
            engine=engine.engine.name if engine else row["engine"],
            model=row.get("model", engine.model if engine else "unknown"),
            billing=row.get("billing", "paid" if cost else unpaid),
            outcome="imported",
            task_type=row.get("task_type"),
            **msgspec.structs.asdict(labels),
            **{name: row.get(name, 0) for name in COUNTS},
            cost=cost,
            list_cost=listed,
            cache_saving=row.get("cache_saving_usd", 0),
        )


def _tidy(row: dict[str, Any]) -> None:
    """A log's words as they were typed. An export's are exact, and are left alone."""
    for name in _TEXTS:
        if name in row:
            row[name] = row[name].strip()
    if (task := row.get("task_type")) and task not in TASK_TYPES and normal(task) in TASK_TYPES:
        row["task_type"] = normal(task)


def _note(seen: sqlite3.Connection, call_id: str, gist: int, line: int) -> tuple[int, int, int]:
    """The gist and line of the first row with this id, and how many there are by now."""
    # RETURNING takes several times as long as the insert, and few rows need it.
    if seen.execute("INSERT OR IGNORE INTO seen VALUES (?, ?, ?, 1)", (call_id, gist, line)).rowcount:
        return gist, line, 1
    sql = "UPDATE seen SET times = times + 1 WHERE id = ? RETURNING gist, line, times"
    first: tuple[int, int, int] = seen.execute(sql, (call_id,)).fetchone()
    return first


_Parsers = dict[str, Callable[[Any], object]]


def _parsed(record: Record, parsers: _Parsers) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for name, value in record.items():
        try:
            if value != "" or name in _TEXTS:
                row[name] = parsers[name](value) if name in parsers else value
        except (ValueError, TypeError) as error:
            problem = error if isinstance(error, ValueError) else "give a single value"
            raise ValueError(f"{name}: {problem}") from None
    for name, _, cell in (part.partition(":") for part in str(row.get(UNROUNDED, "")).split()):
        # A spreadsheet's rounding is undone, and a person's edit is kept.
        if name in AMOUNTS and name in row and abs((full := _nanos(cell, False, signed=True)) - row[name]):
            row[name] = full if abs(full - row[name]) <= max(10, abs(full) // 10**9) else row[name]
    return row


@lru_cache
def _parsers(decimal_comma: bool) -> _Parsers:
    def count(value: object) -> int:
        if 0 <= (tokens := read_count(value, decimal_comma=decimal_comma)) <= MOST_TOKENS:
            return tokens
        raise ValueError(f"a count is from 0 to {MOST_TOKENS:,}")

    def seconds(value: object) -> Micros:
        if abs(length := round(read_number(value, decimal_comma=decimal_comma) * SECOND)) <= LONGEST:
            return length
        raise ValueError("no call takes over ten years")

    def word(parse: Callable[[str], object]) -> Callable[[Any], object]:
        return lru_cache(64)(lambda value: parse(str(value)))

    return {
        **dict.fromkeys(_TEXTS, _text),
        **dict.fromkeys(COUNTS, count),
        **dict.fromkeys(AMOUNTS, partial(_nanos, decimal_comma=decimal_comma)),
        "cache_saving_usd": partial(_nanos, decimal_comma=decimal_comma, signed=True),
        "seconds": seconds,
        "mode": word(one_of(MODES)),
        "billing": word(one_of(get_args(Billing))),
        "outcome": word(one_of(get_args(Outcome))),
        "estimated": word(parse_flag),
    }


def _text(value: object) -> str:
    text = str(value) if type(value) in (int, float) else value
    if not isinstance(text, str) or len(text) > LONGEST_TEXT or "\0" in text:
        raise ValueError(f"give text of at most {LONGEST_TEXT:,} characters, with no NUL")
    return text


def _nanos(value: object, decimal_comma: bool, *, signed: bool = False) -> int:
    nanos = round(read_number(value, decimal_comma=decimal_comma) * Decimal(DOLLAR))
    if abs(nanos) > MOST_COST or (nanos < 0 and not signed):
        raise ValueError(f"an amount is from $0 to ${MOST_COST // DOLLAR:,}")
    return nanos
