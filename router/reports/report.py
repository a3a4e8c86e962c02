"""A period's report: its groups, its trend, and what was saved."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import NamedTuple, TypedDict

import numpy as np

from router.budget.windows import iso
from router.config.prices import PriceBook
from router.config.settings import Settings
from router.errors import SettingsError
from router.pricing.money import to_usd
from router.pricing.tariff import Tariff, to_nanos
from router.reports.calendar import every_name
from router.reports.price_table import priced_name
from router.reports.queries import PROMPT, Selection, prompts_of
from router.reports.totals import Breakdown, Dimension, Period, Time, Totals, TotalsJson, totals_json
from router.store.blocks import Block, Numbers
from router.types import DAY, Micros, Nanos

_CLASSES = (*PROMPT, "cache_create_long_tokens", "output_tokens")
_TREND_UNITS: tuple[tuple[Time, Micros], ...] = (("hour", 2 * DAY), ("day", 70 * DAY), ("week", 480 * DAY))


class Baseline(NamedTuple):
    """What the same tokens would cost on one model, at today's list price."""

    model: str
    cost: Nanos


class Report(NamedTuple):
    period: Period
    zone: tzinfo
    by: Dimension
    breakdown: Breakdown
    trend_unit: Time
    trend: dict[str, Nanos]
    """The cost in each hour, day, week or month, the idle ones too."""
    baseline: Baseline | None
    ongoing: bool
    """The period runs up to now."""

    @property
    def routing_saving(self) -> Nanos | None:
        """Against the list price, so that a subscription is not taken for a saving of the router's."""
        return self.baseline.cost - self.breakdown.total.list_cost if self.baseline else None


def report_of(
    calls: Selection,
    settings: Settings,
    by: Dimension = "engine",
    *,
    limit: int | None = None,
    against: str | None = None,
) -> Report:
    """`against` is the model to compare with; the dearest one in the settings if none is given."""
    since, until = calls.period
    until = min(until, max(calls.now + 1, calls.extent.until if calls.extent else 0))
    if calls.extent and not since:
        since, until = calls.extent
    since = min(since or until, until - 1)
    unit: Time = next((unit for unit, longest in _TREND_UNITS if until - since <= longest), "month")
    names, (costs,) = calls.sums([unit], ["cost"])
    trend = dict.fromkeys(every_name(unit, since, until, calls.zone), 0)
    trend.update(zip(names, costs.tolist(), strict=True))
    reference = _reference(settings, against, calls.now)
    baseline = reference and Baseline(reference[0], _cost_on(calls, reference[1]))
    return Report(
        Period(since, until),
        calls.zone,
        by,
        calls.by(by, limit=limit),
        unit,
        trend,
        baseline,
        until > calls.now,
    )


def _reference(settings: Settings, against: str | None, now: Micros) -> tuple[str, Tariff] | None:
    prices = PriceBook(settings)
    if against:
        model = priced_name(prices, against)
        return model, prices.tariff(model)
    offered = []
    for engine in settings.engines.values():
        try:
            if engine.engine.billing != "free":
                offered.append((engine.model, prices.tariff(engine.model, engine)))
        except SettingsError:
            continue
    return max(offered, key=lambda each: each[1].list_price(now), default=None)


def _cost_on(calls: Selection, tariff: Tariff) -> Nanos:
    steps = tariff.peak_sheet(calls.now).by_tier[None]
    lengths = [above for above, _ in steps[1:]]

    def tokens_by_step(block: Block) -> Sequence[Numbers]:
        step = np.searchsorted(lengths, prompts_of(block)) if lengths else 0
        counts = [block.numbers(name) for name in _CLASSES]
        return [count * (step == n) for n in range(len(steps)) for count in counts]

    _, sums = calls.sums([], _CLASSES, tokens_by_step, len(steps) * len(_CLASSES))
    counts, cost = iter(int(row.sum()) for row in sums), 0
    for _, rates in steps:
        plain, read, written, long, output = (next(counts) for _ in _CLASSES)
        cost += plain * rates.input + read * rates.cache_read + output * rates.output
        cost += (written - long) * rates.cache_write + long * rates.cache_write_long
    return to_nanos(cost * tariff.surcharge)


class GroupJson(TotalsJson):
    name: str | None
    percent: float
    """Its share of the cost."""


class TrendJson(TypedDict):
    name: str
    cost_usd: float


class RoutingJson(TypedDict):
    model: str
    list_cost_usd: float
    saving_usd: float


class ReportJson(TypedDict):
    since: str
    until: str
    timezone: str
    by: Dimension
    total: TotalsJson
    groups: list[GroupJson]
    other_groups: int
    others: TotalsJson
    trend_unit: Time
    trend: list[TrendJson]
    routing: RoutingJson | None


def share(part: Totals, whole: Totals) -> float:
    return 100 * part.cost / whole.cost if whole.cost else 0.0


def groups_json(breakdown: Breakdown) -> list[GroupJson]:
    return [
        {"name": names[0], **totals_json(totals), "percent": round(share(totals, breakdown.total), 4)}
        for names, totals in breakdown.groups
    ]


def report_json(report: Report) -> ReportJson:
    breakdown, baseline = report.breakdown, report.baseline
    return {
        "since": iso(report.period.since),
        "until": iso(report.period.until),
        "timezone": str(report.zone),
        "by": report.by,
        "total": totals_json(breakdown.total),
        "groups": groups_json(breakdown),
        "other_groups": breakdown.others,
        "others": totals_json(breakdown.rest),
        "trend_unit": report.trend_unit,
        "trend": [{"name": name, "cost_usd": to_usd(cost)} for name, cost in report.trend.items()],
        "routing": None
        if baseline is None
        else {
            "model": baseline.model,
            "list_cost_usd": to_usd(baseline.cost),
            "saving_usd": to_usd(report.routing_saving or 0),
        },
    }
