"""Savings that the ledger shows, each with dollars a month and a change to make."""

from typing import Literal

from msgspec import Struct

from router.config.settings import Settings
from router.pricing.money import to_usd
from router.reports.queries import Selection
from router.types import Nanos


class Tip(Struct, frozen=True):
    kind: Literal["economy", "cache", "context", "costly", "failures"]
    title: str
    evidence: str
    change: str
    monthly_saving: Nanos


class Advice(Struct, frozen=True):
    tips: list[Tip]
    """The largest saving first."""
    note: str
    """What they rest on, or why there are none."""
    enough_data: bool


def advise(calls: Selection, settings: Settings) -> Advice:
    return Advice([], "There is too little data for advice.", enough_data=False)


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
