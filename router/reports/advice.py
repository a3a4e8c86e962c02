"""Savings that the ledger shows, each with dollars a month and a change to make."""

from msgspec import Struct

from router.config.settings import Settings
from router.pricing.money import format_usd, to_usd
from router.reports.queries import Selection
from router.reports.rates import RateCard
from router.reports.savings import Savings, Tip
from router.types import DAY, DOLLAR

FEWEST_CALLS = 20
SMALLEST_SAVING = DOLLAR // 10


class Advice(Struct, frozen=True):
    tips: list[Tip]
    """The largest saving first."""
    note: str
    """What they rest on, or why there are none."""
    enough_data: bool


def advise(calls: Selection, settings: Settings) -> Advice:
    _, sums = calls.sums((), ("calls", "failures", "cost"))
    answered, failed, cost = (int(row.sum()) for row in sums)
    count = answered + failed
    if calls.extent is None or count < FEWEST_CALLS:
        note = f"There is too little data for advice: it takes {FEWEST_CALLS} calls, and there are {count}."
        return Advice([], note, enough_data=False)
    days = max(1, round((min(calls.now, calls.period.until) - calls.extent.since) / DAY))
    found = Savings(calls, RateCard(settings, calls.now), days).all()
    least = max(SMALLEST_SAVING, cost * 30 // days // 100)
    tips = [tip for tip in found if tip.monthly_saving >= least or tip.kind == "failures"]
    basis = f"{count:,} calls that cost {format_usd(cost)} in {f'{days} days' if days > 1 else 'one day'}"
    note = (
        f"These are estimates from {basis}, scaled to 30 days. They can overlap, so do not add them up."
        if tips
        else f"No saving stands out in {basis}."
    )
    return Advice(sorted(tips, key=lambda tip: -tip.monthly_saving), note, enough_data=True)


def advice_json(advice: Advice) -> dict[str, object]:
    tips = [
        {
            "kind": tip.kind,
            "title": tip.title,
            "evidence": tip.evidence,
            "change": tip.change,
            "monthly_saving_usd": to_usd(tip.monthly_saving),
        }
        for tip in advice.tips
    ]
    return {"enough_data": advice.enough_data, "note": advice.note, "tips": tips}
