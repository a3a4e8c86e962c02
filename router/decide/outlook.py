"""When a budget will tighten at the present rate, and when it frees up if nothing more is spent."""

from router.budget.forecast import LOOKBACKS, Rate, present_rate
from router.budget.limits import Standing
from router.budget.windows import Rolling
from router.store.ledger import Ledger
from router.types import Micros


def falls_to(ledger: Ledger, standing: Standing, amount: int) -> Micros | None:
    """When use will be down to `amount`. None if time alone does not bring that about."""
    if not isinstance(standing.window, Rolling):
        return standing.ends_at
    excess = max(1, min(standing.used - amount, standing.used))
    # The last call that must age out is found from whichever end of the window is nearer.
    backwards = excess > standing.used / 2
    total = standing.used - excess + 1 if backwards else excess
    measure = standing.budget.measure
    at = ledger.meters.time_of_total(
        standing.scope, standing.oldest or 0, measure, total, backwards=backwards
    )
    return None if at is None or standing.oldest is None else standing.window.end(at)


def rate_of(ledger: Ledger, standing: Standing) -> Rate:
    for lookback in LOOKBACKS if standing.source != "provider" else ():
        meter = ledger.meters.read(standing.scope, lookback, standing.since, ledger.now)
        if meter.oldest is not None and (amount := meter.total[standing.budget.measure]):
            return present_rate(amount, meter.oldest, ledger.now)
    return Rate(0, 1)
