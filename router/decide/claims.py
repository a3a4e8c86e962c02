"""How much of the budgets one call must hold."""

from collections.abc import Sequence
from typing import NamedTuple

from router.booking.terms import account_name
from router.budget.limits import Amounts, Standing
from router.config.prices import PriceBook
from router.errors import BadRequest, SettingsError
from router.pricing.sizing import Account, with_advice, worst_case
from router.pricing.tariff import NANO
from router.routing.options import Candidate
from router.store.ledger import Ledger
from router.types import Request

OUTPUT_SHARE = 16
"""One call's output may hold at most this fraction of what is left, so that others can run beside it."""
LOWEST_OUTPUT_CAP = 16_384


class Claim(NamedTuple):
    amounts: Amounts
    list_cost: int
    output_cap: int | None
    cap_lowered: bool


def claim_of(
    ledger: Ledger, prices: PriceBook, candidate: Candidate, request: Request, limits: Sequence[Standing]
) -> Claim:
    """`limits` are the hard ones that count this call."""
    offer, tariff = candidate.option.offer, candidate.option.tariff
    asked = offer.max_output if request.output_cap is None else max(1, request.output_cap)
    wanted = 0 if request.format == "embeddings" else min(asked, offer.max_output)
    if offer.engine.billing == "free" and all(
        limit.budget.measure in ("requests", "usd") for limit in limits
    ):
        # Nothing counts its tokens, so it keeps the cap that it came with, or none.
        return Claim(
            Amounts(0, candidate.size.likely, 0, 1), 0, None if request.output_cap is None else wanted, False
        )

    account = ledger.state.get(account_name(offer.engine.name), Account)
    worst = worst_case(request, offer, tariff, ledger.now, candidate.size, account)
    for model, uses in request.advisors if offer.engine.provider == "anthropic" else ():
        try:
            advisor = prices.tariff(f"anthropic/{model}")
        except SettingsError:
            raise BadRequest(
                f"The advisor {model[:80]!r} has no price; check its name, or add it to `prices`."
            ) from None
        worst = with_advice(worst, advisor, uses, ledger.now, candidate.size)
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
    return Claim(amounts, cost, cap or None, 0 < cap < asked)
