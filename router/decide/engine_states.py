"""Each engine as it stands: ready or not, resting, and how much of its quotas is used."""

from typing import Literal

from msgspec import Struct

from router.booking import Books
from router.booking.health import rest_name, rests
from router.budget.windows import iso, roughly
from router.decide.roster import Roster
from router.pricing.money import to_usd
from router.pricing.tariff import NANO
from router.routing.options import Option, Tier
from router.types import Billing, Labels, Micros


class ModelState(Struct):
    model: str
    tier: Tier
    input_price: float
    """USD per million tokens."""
    output_price: float
    context: int
    max_output: int
    abilities: list[str]


class QuotaState(Struct):
    unit: str
    window: str
    limit: float
    used: float
    resets_at: str | None


class EngineState(Struct):
    name: str
    model: str
    ready: bool
    health: Literal["ready", "not ready", "resting", "out of quota"]
    detail: str | None
    billing: Billing
    local: bool
    trains_on_prompts: bool
    models: list[ModelState]
    quotas: list[QuotaState]


def engine_states(books: Books, roster: Roster) -> list[EngineState]:
    return [_state(books, roster, name) for name in roster.settings.engines]


def _state(books: Books, roster: Roster, name: str) -> EngineState:
    now = books.ledger.now
    options = [option for option in roster.options if option.offer.engine.name == name]
    offer, quotas = options[0].offer, books.standings.quotas(name)
    state = EngineState(
        name=name,
        model=offer.model,
        ready=offer.engine.missing is None,
        health="ready",
        detail=offer.engine.missing or offer.engine.note,
        billing=offer.engine.billing,
        local=offer.engine.local,
        trains_on_prompts=offer.engine.trains_on_prompts,
        models=[_model(option, now) for option in options],
        quotas=[
            QuotaState(
                unit=quota.budget.measure,
                window=str(quota.window),
                limit=to_usd(quota.budget.limit) if quota.budget.measure == "usd" else quota.budget.limit,
                used=to_usd(quota.used) if quota.budget.measure == "usd" else quota.used,
                resets_at=iso(quota.frees_at) if quota.frees_at else None,
            )
            for quota in quotas
        ],
    )
    rest = rests(books.ledger).get(rest_name(offer, Labels()))
    if not state.ready:
        state.health = "not ready"
    elif rest and rest.until > now:
        state.health, state.detail = "resting", f"for {roughly(rest.until - now)}: {rest.why}"
    elif any(quota.left <= 0 for quota in quotas):
        state.health = "out of quota"
    return state


def _model(option: Option, now: Micros) -> ModelState:
    rates, offer = option.tariff.rates(now), option.offer
    return ModelState(
        model=offer.model,
        tier=option.tier,
        input_price=to_usd(rates.input * 10**6 // NANO),
        output_price=to_usd(rates.output * 10**6 // NANO),
        context=offer.context,
        max_output=offer.max_output,
        abilities=sorted(offer.abilities),
    )
