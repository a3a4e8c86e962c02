"""The budget status: what `route status`, `/v1/budget` and the dashboard all show."""

from typing import NamedTuple

from msgspec import Struct

from router.booking import Books
from router.booking.wording import fullness
from router.budget.forecast import reaches
from router.budget.limits import Measure, Source, Standing
from router.budget.modes import SLACK, Steering, steering, tighter
from router.budget.windows import Rolling, iso
from router.decide.outlook import falls_to, rate_of
from router.pricing.money import to_usd
from router.store import scopes
from router.types import DAY, MODES, Billing, Caller, Label, Micros, Mode, Nanos

WEEK = Rolling(7 * DAY)
_MEANINGS: dict[Mode, str] = {
    "quality_first": "each task gets the best engine",
    "balanced": "expensive models serve only where they are clearly better",
    "free_first": "free engines serve first",
    "free_only": "only free engines serve",
}


class Outlook(NamedTuple):
    standing: Standing
    estimated: int
    next_mode: Mode | None
    next_mode_at: Micros | None
    limit_at: Micros | None
    frees_at: Micros | None
    """When, with nothing more spent, it stops restricting: its mode loosens, or its pause ends."""


class Status(NamedTuple):
    now: Micros
    steering: Steering
    reason: str
    budgets: list[Outlook]
    cost_7day: dict[str, Nanos]
    """Of each paid engine, and `total`."""
    claude_output: int
    """Claude's part of the budget named `window`."""

    @property
    def percent(self) -> float:
        steering_ones = [each.standing for each in self.budgets if each.standing.budget.steer]
        return max((standing.percent for standing in steering_ones), default=0.0)

    @property
    def paused_by(self) -> Standing | None:
        return next((s for s, *_ in self.budgets if s.pauses and s.left <= 0), None)


def steering_now(
    books: Books, caller: Caller, payer: Billing | None = None
) -> tuple[Steering, list[Standing]]:
    """The quick part of the status. With a payer, only the budgets that limit it count."""
    standings = [s for s in books.standings.of(caller) if payer is None or payer in s.payers]
    return steering(standings, tighter(books.standings.mode_floor(), caller.mode)), standings


def caps_spending(standings: list[Standing]) -> bool:
    """Whether some hard limit in dollars covers all paid calls together."""
    return any(
        s.budget.hard and s.budget.measure == "usd" and s.limit is not None and not s.budget.per
        for s in standings
    )


def status_of(books: Books, caller: Caller, payer: Billing | None = None) -> Status:
    ledger, settings = books.ledger, books.settings
    steered, standings = steering_now(books, caller, payer)
    if steered.cause:
        reason = f"{fullness(steered.cause)}, so {_MEANINGS[steered.mode]}."
    elif steered.mode == MODES[0]:
        reason = f"No budget steers the routing, so {_MEANINGS[steered.mode]}."
    else:
        reason = f"The mode is held at {steered.mode}, so {_MEANINGS[steered.mode]}."

    def spent(scope: str) -> Nanos:
        return ledger.meters.read(scope, WEEK, 0, ledger.now).total.usd

    key = caller.labels.key
    total = scopes.labelled("key", key) if key else scopes.BILLED
    paid = [name for name, engine in settings.engines.items() if engine.engine.billing != "free"]
    window = next((standing for standing in standings if standing.budget.name == "window"), None)
    claude = next((scopes.engine(name, key) for name in paid if name.lower() == "pnc"), None)
    claude_meter = window and claude and ledger.meters.read(claude, window.window, window.since, ledger.now)
    return Status(
        now=ledger.now,
        steering=steered,
        reason=reason,
        budgets=[_outlook(books, standing, steered.mode) for standing in standings],
        cost_7day={**{name: spent(scopes.engine(name, key)) for name in paid}, "total": spent(total)},
        claude_output=claude_meter.total.output_tokens if claude_meter else 0,
    )


def _outlook(books: Books, standing: Standing, mode: Mode) -> Outlook:
    ledger, thresholds, budget = books.ledger, books.settings.mode_thresholds, standing.budget
    rate = rate_of(ledger, standing)
    step = max(standing.step, MODES.index(mode))
    tightens = budget.steer and step < len(thresholds) and standing.limit is not None
    frees_at = None
    if standing.limit is not None and (standing.step or standing.left <= 0):
        below = max(0, thresholds[standing.step - 1] - SLACK) if standing.step else 100
        frees_at = falls_to(ledger, standing, int(standing.limit * below / 100) - (below == 100))
    counted = standing.source != "provider"
    start = standing.start(ledger.now)
    return Outlook(
        standing=standing,
        estimated=ledger.meters.estimated_part(standing.scope, start, budget.measure) if counted else 0,
        next_mode=MODES[step + 1] if tightens else None,
        next_mode_at=reaches(standing, thresholds[step], rate, ledger.now) if tightens else None,
        limit_at=reaches(standing, 100, rate, ledger.now) if standing.left > 0 else None,
        frees_at=frees_at,
    )


class BudgetJson(Struct):
    name: str
    limit: float | None
    used: float
    held: float
    percent: float
    resets_at: str | None
    remaining: float | None
    estimated: float
    override: float
    unit: Measure | str
    window: str | None
    per: Label | None
    label: str | None
    enforcement: str
    steer: bool
    source: Source
    next_mode: Mode | None
    next_mode_at: str | None
    limit_at: str | None
    frees_at: str | None


def status_json(status: Status) -> dict[str, object]:
    mode = status.steering.mode
    named = {each.standing.budget.name: each.standing for each in status.budgets}
    window, weekly = named.get("window"), named.get("weekly")
    paused = status.paused_by
    return {
        "recommended_routing": mode,
        "can_use_paid": mode != "free_only" and not paused,
        "can_use_expensive": mode in MODES[:2] and not paused,
        "reason": f"{fullness(paused)}, so the work is paused." if paused else status.reason,
        "percent": round(status.percent, 6),
        "paused": paused is not None,
        "budgets": [_budget_json(outlook) for outlook in status.budgets],
        "window_usage": window and {"pnc_output": status.claude_output, **_usage_json(window)},
        "weekly_usage": weekly and _usage_json(weekly),
        "cost_7day": {name.lower(): to_usd(cost) for name, cost in status.cost_7day.items()},
    }


def _usage_json(standing: Standing) -> dict[str, float | None]:
    return {
        "total_output": _number(standing, standing.used),
        "limit": None if standing.limit is None else _number(standing, standing.limit),
        "percent": round(standing.percent, 6),
    }


def _number(standing: Standing, amount: int) -> float:
    if standing.source == "provider":
        return amount / 100
    return to_usd(amount) if standing.budget.measure == "usd" else amount


def _time(at: Micros | None) -> str | None:
    return None if at is None else iso(at)


def _budget_json(outlook: Outlook) -> BudgetJson:
    standing, budget = outlook.standing, outlook.standing.budget
    limited = standing.limit is not None
    return BudgetJson(
        name=budget.name,
        limit=None if standing.limit is None else _number(standing, standing.limit),
        used=_number(standing, standing.used),
        held=_number(standing, standing.held),
        percent=round(standing.percent, 6),
        resets_at=_time(standing.frees_at),
        remaining=_number(standing, max(0, standing.left)) if limited else None,
        estimated=_number(standing, outlook.estimated),
        override=_number(standing, standing.extra),
        unit="percent" if standing.source == "provider" else budget.measure,
        window=str(standing.window) if standing.window else None,
        per=budget.per,
        label=standing.label,
        enforcement="hard" if budget.hard else "soft",
        steer=budget.steer,
        source=standing.source,
        next_mode=outlook.next_mode,
        next_mode_at=_time(outlook.next_mode_at),
        limit_at=_time(outlook.limit_at),
        frees_at=_time(outlook.frees_at),
    )
