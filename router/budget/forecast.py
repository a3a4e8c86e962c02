"""When a budget will fill, if use goes on at its present rate."""

from typing import NamedTuple

from router.budget.limits import Standing
from router.budget.windows import Rolling
from router.types import DAY, HOUR, MINUTE, Micros

LOOKBACKS = (Rolling(HOUR), Rolling(DAY))
"""The present rate is that of the first of these that holds any use."""
SHORTEST_SAMPLE = 10 * MINUTE
HORIZON = 366 * DAY


class Rate(NamedTuple):
    amount: int
    over: Micros


def present_rate(amount: int, first_call: Micros, now: Micros) -> Rate:
    return Rate(amount, max(now - first_call, SHORTEST_SAMPLE))


def reaches(standing: Standing, percent: float, rate: Rate, now: Micros) -> Micros | None:
    """None when the window turns over first."""
    if standing.limit is None or rate.amount <= 0:
        return None
    missing = max(0, int(standing.limit * percent / 100) - standing.used)
    at = now + missing * rate.over // rate.amount
    turnover = standing.ends_at or (standing.window.end(now) if standing.window else now + HORIZON)
    return at if at < turnover else None
