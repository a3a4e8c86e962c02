"""How much of the budgets one call must hold."""

from collections.abc import Sequence
from typing import NamedTuple

from router.budget.limits import Amounts, Standing
from router.pricing.sizing import worst_case
from router.pricing.tariff import NANO
from router.routing.options import Candidate
from router.types import Micros, Request

OUTPUT_SHARE = 16
"""One call's output may hold at most this fraction of what is left, so that others can run beside it."""
LOWEST_OUTPUT_CAP = 16_384


class Claim(NamedTuple):
    amounts: Amounts
    list_cost: int
    output_cap: int | None
    cap_lowered: bool


def claim_of(candidate: Candidate, request: Request, limits: Sequence[Standing], now: Micros) -> Claim:
    """`limits` are the hard ones that count this call."""
    offer = candidate.option.offer
    wanted = (
        0 if request.format == "embeddings" else min(request.output_cap or offer.max_output, offer.max_output)
    )
    if offer.engine.billing == "free" and all(
        limit.budget.measure in ("requests", "usd") for limit in limits
    ):
        # Nothing counts its tokens, so it keeps the cap that it came with, or none.
        cap = wanted if request.output_cap else None
        return Claim(Amounts(0, candidate.size.likely, 0, 1), 0, cap, False)

    worst = worst_case(request, offer, candidate.option.tariff, now, candidate.size)
    cap = wanted
    for limit in limits:
        share = limit.room // OUTPUT_SHARE // request.choices
        if limit.budget.measure == "usd":
            if worst.output_rate and offer.engine.billing == "paid":
                cap = min(cap, share * NANO // worst.output_rate)
        elif limit.budget.measure != "requests":
            cap = min(cap, share)
    cap = max(cap, min(wanted, LOWEST_OUTPUT_CAP))
    output = cap * request.choices
    cost = worst.cost(output)
    output += worst.uncapped_output_tokens
    amounts = Amounts(cost if offer.engine.billing == "paid" else 0, worst.input_tokens + output, output, 1)
    return Claim(amounts, cost, cap or None, cap < (request.output_cap or wanted))
