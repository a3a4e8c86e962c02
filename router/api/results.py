"""What the Python API returns: the JSON that commands print, readable by attribute too."""

from functools import cache
from typing import TYPE_CHECKING, Any, Self, get_args, get_type_hints

from msgspec import to_builtins

from router.types import Billing, Label, Mode, Outcome, TaskType


class Result(dict[str, Any]):
    @classmethod
    def _of(cls, facts: object) -> Self:
        result = cls(to_builtins(facts))
        for name, kind in _nested(cls).items():
            if isinstance(value := result.get(name), list):
                result[name] = [kind._of(each) for each in value]
            elif value is not None:
                result[name] = kind._of(value)
        return result

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.items())})"

    # Hidden, so that a type checker still catches a misspelt field.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name not in self:
                raise AttributeError(f"{type(self).__name__} has no field {name!r}", name=name, obj=self)
            return self[name]


@cache
def _nested(owner: type[Result]) -> dict[str, type[Result]]:
    return {
        name: kind
        for name, hint in get_type_hints(owner).items()
        for kind in get_args(hint) or (hint,)
        if isinstance(kind, type) and issubclass(kind, Result)
    }


class Budget(Result):
    """Amounts are in its `unit`, and times in ISO 8601."""

    name: str
    limit: float | None
    used: float
    held: float
    percent: float
    resets_at: str | None
    remaining: float | None
    estimated: float
    override: float
    unit: str
    window: str | None
    per: Label | None
    label: str | None
    enforcement: str
    steer: bool
    source: str
    next_mode: Mode | None
    next_mode_at: str | None
    limit_at: str | None
    frees_at: str | None


class WeeklyUsage(Result):
    total_output: int
    limit: int | None
    percent: float


class WindowUsage(WeeklyUsage):
    pnc_output: int


class Costs(Result):
    """In dollars. It also has each paid engine's name, in lower case."""

    total: float


class Status(Result):
    recommended_routing: Mode
    can_use_paid: bool
    can_use_expensive: bool
    reason: str
    percent: float
    paused: bool
    budgets: list[Budget]
    window_usage: WindowUsage | None
    weekly_usage: WeeklyUsage | None
    cost_7day: Costs


class Decision(Result):
    engine: str
    model: str
    mode: Mode
    task_type: TaskType
    difficulty: float
    expected_output_tokens: int
    reason: str
    estimated_cost: float
    warning: str | None
    fallbacks: list[str]
    ready: bool
    missing: str | None


class Call(Result):
    """A row of the ledger."""

    id: str
    timestamp: str
    engine: str
    model: str
    mode: Mode | None
    task_type: str | None
    reason: str | None
    session_id: str | None
    project: str | None
    wave: str | None
    agent: str | None
    key: str | None
    reply_id: str | None
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_create_tokens: int
    cache_create_long_tokens: int
    cost_usd: float
    list_cost_usd: float
    estimated_cost: float | None
    estimated: bool
    outcome: Outcome
    billing: Billing
    cache_saving_usd: float
    seconds: float | None


class Completion(Decision):
    """An answer, with the decision behind it."""

    text: str
    message: dict[str, Any]
    """The assistant's turn in OpenAI's Chat format, ready to append to the conversation."""
    tool_calls: list[dict[str, Any]]
    finish_reason: str | None
    cost_usd: float | None
    call: Call | None
    """None, as `cost_usd` is, only if the ledger is out of reach. The call is booked when it is back."""


class Totals(Result):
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


class Group(Totals):
    name: str | None
    percent: float


class TrendPoint(Result):
    name: str
    cost_usd: float


class RoutingSaving(Result):
    model: str
    list_cost_usd: float
    saving_usd: float


class Report(Result):
    since: str
    until: str
    timezone: str
    by: str
    total: Totals
    groups: list[Group]
    other_groups: int
    others: Totals
    trend_unit: str
    trend: list[TrendPoint]
    routing: RoutingSaving | None
