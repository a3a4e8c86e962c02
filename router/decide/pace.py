"""How much the pacing budgets ask of each dollar."""

from router.booking import Books
from router.budget.limits import Standing
from router.budget.pacing import STRETCHES, pressure, recent_pressure
from router.budget.windows import Rolling
from router.routing.policy import USUAL_BAR
from router.types import Billing

STEEPNESS = 24
"""Requests differ a thousandfold in value per dollar, so a small lead has to raise the bar a long way."""
HIGHEST_PRESSURE = 10.0


def bar_of(books: Books, standings: list[Standing], payer: Billing) -> float | None:
    """None while every pacing budget has slack."""
    highest = 1.0
    for standing in standings:
        if standing.budget.pace and payer in standing.payers:
            highest = max(highest, _pressure(books, standing))
    return USUAL_BAR * min(highest, HIGHEST_PRESSURE) ** STEEPNESS if highest > 1 else None


def _pressure(books: Books, standing: Standing) -> float:
    window, now = standing.window, books.ledger.now
    if window is None or standing.limit is None or standing.oldest is None:
        return 0
    # From free_first on, expensive models are no longer chosen, so that is as far as there is to pace.
    percent = books.settings.mode_thresholds[1] if standing.budget.steer else 100
    spendable = int(standing.limit * percent / 100)
    if not isinstance(window, Rolling):
        start = standing.start(now)
        return pressure(standing.used, spendable, now - start, window.end(now) - start)
    stretch = books.ledger.meters.read(
        standing.scope, Rolling(window.length // STRETCHES), standing.since, now
    )
    return max(
        pressure(standing.used, spendable, now - standing.oldest, window.length),
        recent_pressure(stretch.total[standing.budget.measure], spendable),
    )
