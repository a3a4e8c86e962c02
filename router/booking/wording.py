"""How a budget's standing is put in words."""

from router.budget.limits import Standing
from router.config.budgets import format_amount
from router.pricing.money import format_usd


def percent_text(percent: float) -> str:
    """Rounded down, so that no threshold seems reached before it is."""
    return f"{int(percent):,}%"


def fullness(standing: Standing) -> str:
    """Such as: Budget 'spend' is 80% used ($40.00 of $50.00)"""
    if standing.source == "provider":
        window = standing.budget.name.removeprefix("plan_")
        return f"The subscription's {window} limit is {percent_text(standing.percent)} used"
    return f"Budget {standing.title} is {percent_text(standing.percent)} used ({used_of_limit(standing)})"


def used_of_limit(standing: Standing) -> str:
    measure = standing.budget.measure
    if standing.source == "provider":
        return "as the provider reports"
    if standing.limit is None:
        return f"{format_amount(measure, standing.used)}, no limit"
    limit = format_amount(measure, standing.limit)
    used = format_usd(standing.used) if measure == "usd" else f"{standing.used:,}"
    if used == limit:
        # Rounding must not make a budget look just used up when it is not.
        used = format_usd(standing.used, exact=True)
    return f"{used} of {limit}"
