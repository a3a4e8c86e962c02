"""The order in which candidates are tried: a pure function of the request's facts and the mode."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from router.pricing.money import format_usd
from router.pricing.tariff import Attos
from router.routing.options import Candidate
from router.types import DOLLAR, Mode, Nanos

WEAK_BELOW = 5.0
"""An engine that scores less for agent work cannot be trusted with it."""
CLEAR_GAIN = 1.0
"""Points of the matrix. A smaller gain is never worth paying for once money matters."""
USUAL_BAR = 20.0
"""Points per dollar that a dearer choice has to bring."""
USUAL_DIFFICULTY = 0.2

_TIERS = {"free": 0, "economy": 1, "expensive": 2}


class Situation(Struct, frozen=True, kw_only=True):
    mode: Mode
    work: str
    """The matrix's column: a task type, or `agent`."""
    difficulty: float
    confirmed: bool = False
    firm: bool = True
    """False when only soft budgets call for the mode."""
    side_call: bool = False
    asked: Collection[str] = ()
    """The options that are the very model asked for."""
    ceiling: Attos | None = None
    """The list price of the model asked for."""
    home: str | None = None
    """The option that this conversation has been using, under the same mode and `model`."""
    in_tool_loop: bool = False
    cache_worth: Nanos = 0
    """What a warm cache at home takes off this turn."""
    paced_bar: float | None = None
    """The points per dollar that a pacing budget asks for, while it is running short."""


class Ranking(NamedTuple):
    order: list[Candidate]
    reason: str
    """Why the first is first, as a sentence with no full stop."""


def rank(candidates: list[Candidate], situation: Situation) -> Ranking:
    """Orders those that may serve, and marks the rest. Health plays no part: failover follows the order."""
    permitted = _permitted(candidates, situation)
    if not permitted:
        return Ranking([], "")
    permitted.sort(key=_best_then_cheapest)
    if situation.paced_bar and situation.mode == "quality_first":
        order, reason = rank(permitted, replace(situation, mode="balanced"))
        return Ranking(order, f"{reason}; spending is ahead of its pace")
    if situation.mode == "quality_first" and not situation.side_call:
        asked = [candidate for candidate in permitted if candidate.option.name in situation.asked]
        if asked:
            return _as_asked(asked, permitted, situation)
    within, dearer = _split_at_ceiling(permitted, situation)
    order, reason = _by_mode(within or dearer, situation)
    order, reason = _stay(Ranking(order, reason), situation)
    return Ranking(order + _by_mode(dearer, situation).order if within and dearer else order, reason)


def _best_then_cheapest(candidate: Candidate) -> tuple[float, Nanos, Attos]:
    return -candidate.score, candidate.cost, candidate.option.list_price


def _permitted(candidates: list[Candidate], situation: Situation) -> list[Candidate]:
    free_only = situation.mode == "free_only" and not situation.confirmed
    if free_only and situation.firm:
        for candidate in candidates:
            if candidate.option.tier != "free":
                candidate.rule_out("mode", "is not free, and the mode is free_only")
    elif not free_only and situation.work == "agent" and any(c.score >= WEAK_BELOW for c in candidates):
        for candidate in candidates:
            if candidate.score < WEAK_BELOW:
                candidate.rule_out("weak", "is too weak for agent work")
    return [candidate for candidate in candidates if candidate.obstacle is None]


def _as_asked(asked: list[Candidate], permitted: list[Candidate], situation: Situation) -> Ranking:
    # A subscription costs nothing more, and the account that holds the cache costs least.
    asked.sort(key=lambda c: (c.option.offer.engine.billing == "paid", c.option.name != situation.home))
    within, dearer = _split_at_ceiling(
        [c for c in permitted if c.option.name not in situation.asked], situation
    )
    model = asked[0].option.offer.bare_model
    return Ranking(asked + within + dearer, f"{model} was asked for, and the budget allows it")


def _split_at_ceiling(candidates: list[Candidate], situation: Situation) -> tuple[list[Candidate], ...]:
    ceiling = situation.ceiling
    if ceiling is None:
        return candidates, []
    within = [candidate for candidate in candidates if candidate.option.list_price <= ceiling]
    return within, [candidate for candidate in candidates if candidate.option.list_price > ceiling]


def _by_mode(best_first: list[Candidate], situation: Situation) -> Ranking:
    work = "agent work" if situation.work == "agent" else situation.work
    if situation.mode == "quality_first" and not situation.side_call:
        return Ranking(best_first, f"{_name(best_first[0])} is the best for {work}, and the budget allows it")
    if situation.mode == "balanced" and not situation.side_call:
        return _balanced(best_first, situation, work)
    order = sorted(best_first, key=lambda candidate: _TIERS[candidate.option.tier])
    first = order[0]
    if situation.side_call:
        return Ranking(order, f"{_name(first)} is the cheapest that can take an agent's small side call")
    if first.option.tier == "free":
        return Ranking(order, f"{_name(first)} is the best free engine for {work}, and the budget is tight")
    kind = "free engine" if first.option.tier == "economy" else "free or economy model"
    return Ranking(order, f"{_name(first)} serves because no {kind} can take this {work} request")


def _balanced(best_first: list[Candidate], situation: Situation, work: str) -> Ranking:
    cheap = [candidate for candidate in best_first if candidate.option.tier != "expensive"]
    if not cheap:
        return Ranking(best_first, f"{_name(best_first[0])} serves because no cheaper model can take this")
    worthy: list[Candidate] = []
    unworthy: list[Candidate] = []
    for candidate in best_first:
        if candidate.option.tier == "expensive":
            is_worth = _is_worth(candidate, cheap[0], candidate.cost - cheap[0].cost, situation)
            (worthy if is_worth else unworthy).append(candidate)
    if worthy:
        reason = (
            f"{_name(worthy[0])} is clearly better for {work} than {_name(cheap[0])} "
            f"({worthy[0].score:g} against {cheap[0].score:g}), for about {format_usd(worthy[0].cost)}"
        )
    else:
        reason = f"{_name(cheap[0])} is the best free or economy choice for {work}, and nothing is worth more"
    return Ranking(worthy + cheap + unworthy, reason)


def _is_worth(better: Candidate, other: Candidate, extra_cost: Nanos, situation: Situation) -> bool:
    # The matrix leads: difficulty makes no gain clear, and moves the worth of one by half at most.
    gain = better.score - other.score
    tip = min(1.5, max(0.5, situation.difficulty / USUAL_DIFFICULTY))
    return gain >= CLEAR_GAIN and gain * tip * DOLLAR >= (situation.paced_bar or USUAL_BAR) * extra_cost


def _stay(ranking: Ranking, situation: Situation) -> Ranking:
    """Keep a conversation where its cache is, unless moving gains more than that is worth."""
    first = ranking.order[0]
    home = next((c for c in ranking.order if c.option.name == situation.home), first)
    saving_money = situation.mode not in ("quality_first", "balanced") or situation.side_call
    if home is first or (saving_money and home.option.tier != first.option.tier):
        return ranking
    if situation.in_tool_loop:
        why = "through its tool loop"
    elif _is_worth(first, home, situation.cache_worth, situation) or _saves_enough(first, home, situation):
        return ranking
    else:
        why = "because a move would gain too little"
    order = [home, *(candidate for candidate in ranking.order if candidate is not home)]
    return Ranking(order, f"The conversation stays on {_name(home)} {why}")


def _saves_enough(first: Candidate, home: Candidate, situation: Situation) -> bool:
    """In `balanced`, an expensive model that is not worth even its warm price is left."""
    leaves_expensive = home.option.tier == "expensive" and first.option.tier != "expensive"
    saving = home.cost - first.cost
    return situation.mode == "balanced" and leaves_expensive and saving > situation.cache_worth


def _name(candidate: Candidate) -> str:
    option = candidate.option
    return option.name if option.tier == "economy" else candidate.engine
