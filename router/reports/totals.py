"""What a set of calls adds up to, and the ways to divide one."""

from typing import Literal, NamedTuple, TypedDict, get_args

from msgspec import Struct

from router.pricing.money import to_usd
from router.types import Micros, Nanos

END_OF_TIME: Micros = 2**62

Time = Literal["hour", "day", "week", "month"]
Dimension = Literal[
    "engine",
    "model",
    Time,
    "session",
    "project",
    "wave",
    "agent",
    "key",
    "task",
    "mode",
    "billing",
    "outcome",
]
TIMES: tuple[Time, ...] = get_args(Time)
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)


class Totals(Struct, frozen=True, gc=False):
    calls: int = 0
    """Without the failed attempts."""
    failures: int = 0
    reused: int = 0
    """The calls that the answer cache served."""
    estimated_calls: int = 0
    """The calls whose count never came from the provider."""
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_create_tokens: int = 0
    cache_create_long_tokens: int = 0
    cost: Nanos = 0
    estimated_part: Nanos = 0
    """The part of the cost that is estimated."""
    plan_value: Nanos = 0
    """The list price of what a subscription covered."""
    cache_saving: Nanos = 0
    """What prompt caching took off the list price."""
    reuse_saving: Nanos = 0
    """What the answer cache spared."""

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_create_tokens

    @property
    def list_cost(self) -> Nanos:
        """The cost, had there been no subscription."""
        return self.cost + self.plan_value


class Group(NamedTuple):
    names: tuple[str | None, ...]
    """One for each dimension, None where calls have no such label. A week is named for its Monday."""
    totals: Totals

    @property
    def name(self) -> str | None:
        return self.names[0]


class Breakdown(NamedTuple):
    groups: list[Group]
    """In order of time if the first dimension is one, and otherwise dearest first."""
    others: int
    """How many groups a limit left out."""
    rest: Totals
    """What those add up to."""
    total: Totals


class Period(NamedTuple):
    since: Micros
    until: Micros
    """The first moment after it."""


class TotalsJson(TypedDict):
    calls: int
    failures: int
    reused_answers: int
    estimated_calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_create_tokens: int
    cache_create_long_tokens: int
    cost_usd: float
    estimated_part_usd: float
    list_cost_usd: float
    cache_saving_usd: float
    reuse_saving_usd: float


def totals_json(totals: Totals) -> TotalsJson:
    return {
        "calls": totals.calls,
        "failures": totals.failures,
        "reused_answers": totals.reused,
        "estimated_calls": totals.estimated_calls,
        "input_tokens": totals.input_tokens,
        "output_tokens": totals.output_tokens,
        "cache_read_tokens": totals.cache_read_tokens,
        "cache_create_tokens": totals.cache_create_tokens,
        "cache_create_long_tokens": totals.cache_create_long_tokens,
        "cost_usd": to_usd(totals.cost),
        "estimated_part_usd": to_usd(totals.estimated_part),
        "list_cost_usd": to_usd(totals.list_cost),
        "cache_saving_usd": to_usd(totals.cache_saving),
        "reuse_saving_usd": to_usd(totals.reuse_saving),
    }
