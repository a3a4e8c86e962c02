"""From how full the budgets are to how tight routing is."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from router.budget.limits import Standing
from router.types import MODES, Mode

SLACK = 5
"""Points by which use must fall back before a mode loosens or an alert re-arms."""


def step_at(percent: float, thresholds: Sequence[float], previous: int = 0) -> int:
    """The index of the mode: it tightens exactly at a threshold, and loosens only well below it."""
    step = 0
    for index, threshold in enumerate(thresholds, 1):
        if percent >= threshold or (index <= previous and percent > max(0, threshold - SLACK)):
            step = index
    return step


class Steering(NamedTuple):
    mode: Mode
    firm: bool
    """False when only soft budgets call for this mode."""
    cause: Standing | None
    """The fullest steering budget. None when there is none, or the mode was asked for."""


def steering(standings: Iterable[Standing], floor: Mode) -> Steering:
    """`floor` is the loosest mode that the owner and the caller accept."""
    asked = firm_step = MODES.index(floor)
    fullest: Standing | None = None
    fullness = (-1, 0.0)
    for standing in standings:
        if standing.budget.steer and standing.limit is not None:
            if (rank := (standing.step, standing.percent)) > fullness:
                fullest, fullness = standing, rank
            if standing.budget.hard and standing.step > firm_step:
                firm_step = standing.step
    if fullest is None or fullest.step < asked:
        return Steering(floor, True, None)
    return Steering(MODES[fullest.step], firm_step == fullest.step, fullest)


def tighter(first: Mode, second: Mode) -> Mode:
    return max(first, second, key=MODES.index)
