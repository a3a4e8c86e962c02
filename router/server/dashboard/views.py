"""What the dashboard shows, as JSON. A team key's views hold its own calls and alerts alone."""

import time
from collections.abc import Callable

from router.booking import Books, open_books
from router.booking.keys import TeamKey
from router.budget.windows import iso
from router.config.settings import Settings
from router.decide.engine_states import engine_states
from router.decide.roster import Roster
from router.decide.status import caps_spending, status_json, status_of
from router.pricing.money import to_usd
from router.reports.advice import advice_json, advise
from router.reports.calendar import every_name
from router.reports.importing import finish_imports
from router.reports.queries import recent_calls, select
from router.reports.report import groups_json, report_json, report_of
from router.reports.totals import Dimension, Time
from router.store.calls import call_json
from router.store.ledger import Ledger
from router.types import MODES, Caller, Labels

RECENT_CALLS, RECENT_ALERTS, TOP_GROUPS, ADVICE_DAYS = 12, 6, 5, 30
TOPS: tuple[Dimension, ...] = ("project", "session", "agent")
MANY_CALLS, REST_FACTOR, LONGEST_REST = 50_000, 20, 30.0
"""Past so many calls, a view is reused for so many times what it took, up to so many seconds."""

Json = dict[str, object]
SlowView = Callable[[Ledger, Settings, Labels, int], Json]


def present(books: Books, roster: Roster, key: TeamKey | None) -> Json:
    """It reads a few rows, whatever the ledger's size."""
    labels = Labels(**key.labels, key=key.name) if key else Labels()
    allowed = key.engines if key else None
    ledger, status = books.ledger, status_of(books, Caller(labels=labels))
    facts = status_json(status)
    alerts = ledger.events.latest(RECENT_ALERTS, alerts=True, key=labels.key)
    return {
        "now": iso(ledger.now),
        "key": labels.key,
        "status": {name: facts[name] for name in ("recommended_routing", "reason", "paused", "budgets")},
        "capped": caps_spending([outlook.standing for outlook in status.budgets]),
        "thresholds": dict(zip(MODES[1:], books.settings.mode_thresholds, strict=True)),
        "engines": [each for each in engine_states(books, roster) if allowed is None or each.name in allowed],
        "calls": [call_json(call) for call in recent_calls(ledger, RECENT_CALLS, Labels(key=labels.key))],
        "alerts": [{"timestamp": iso(a.at), "level": a.level, "text": a.text} for a in reversed(alerts)],
    }


def spending(ledger: Ledger, settings: Settings, labels: Labels, days: int) -> Json:
    unit: Time = "hour" if days == 1 else "day"
    with select(ledger, labels, days=days) as calls:
        bars: dict[str | None, list[Json]] = {
            name: [] for name in every_name(unit, calls.period.since, calls.now + 1, calls.zone)
        }
        for (name, engine), totals in calls.by(unit, "engine").groups:
            part: Json = {"engine": engine, "cost_usd": to_usd(totals.cost), "calls": totals.calls}
            bars.setdefault(name, []).append(part)
        return {
            "report": report_json(report_of(calls, settings)),
            "bars": [{"name": name, "parts": parts} for name, parts in bars.items()],
            "tops": {label: groups_json(calls.by(label, limit=TOP_GROUPS)) for label in TOPS},
        }


def advice(ledger: Ledger, settings: Settings, labels: Labels, days: int) -> Json:
    with select(ledger, labels, days=ADVICE_DAYS) as calls:
        return advice_json(advise(calls, settings))


class SlowViews:
    """For one thread. A large ledger's views are reused for a while, to leave the proxy its CPU."""

    def __init__(self) -> None:
        self._kept: dict[object, tuple[float, Json]] = {}

    def get(self, view: SlowView, settings: Settings, labels: Labels, days: int) -> Json:
        asked, started = (view, labels, days), time.monotonic()
        self._kept = {other: kept for other, kept in self._kept.items() if kept[0] > started}
        if asked in self._kept:
            return self._kept[asked][1]
        with open_books(settings) as books:
            finish_imports(books)
            result = view(books.ledger, settings, labels, days)
            is_large = _has_many_calls(books.ledger)
        took = time.monotonic() - started
        if is_large:
            self._kept[asked] = started + took + min(took * REST_FACTOR, LONGEST_REST), result
        return result


def _has_many_calls(ledger: Ledger) -> bool:
    with ledger.transaction(write=False):
        return bool(ledger.database.execute("SELECT 1 FROM calls LIMIT 1 OFFSET ?", (MANY_CALLS,)).fetchone())
