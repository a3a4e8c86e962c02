"""How far ahead of an even pace a budget is being spent."""

from router.types import Micros

SHORTEST_SAMPLE = 0.02
"""Of the window. The first few calls say little about a rate."""
LATEST = 0.98
"""Of the window. A rolling one never ends, so there is always this much of it left."""
STRETCHES = 7
"""A rolling window is also judged by its latest seventh, such as the last day of a week."""


def pressure(used: int, spendable: int, elapsed: Micros, length: Micros) -> float:
    """The rate so far, over the rate that would make the rest last. Above 1, the money runs out early."""
    if used >= spendable:
        return float("inf")
    gone = min(max(elapsed / length, SHORTEST_SAMPLE), LATEST)
    return (used / gone) / ((spendable - used) / (1 - gone))


def recent_pressure(used_in_stretch: int, spendable: int) -> float:
    return used_in_stretch * STRETCHES / max(1, spendable)
