"""Budgets, and how much of each is used."""

from collections.abc import Mapping
from typing import Literal, Self, get_args

from msgspec import Struct

from router.budget.windows import Window
from router.types import Billing, Call, Label, Micros

Measure = Literal["usd", "tokens", "output_tokens", "requests"]
MEASURES: tuple[Measure, ...] = get_args(Measure)
BOUNDLESS = 2**62
Source = Literal["file", "set", "environment", "header", "key", "waves", "provider"]


class Amounts(Struct, gc=False):
    """What some calls add up to, in each measure. `usd` is in nano-dollars."""

    usd: int = 0
    tokens: int = 0
    output_tokens: int = 0
    requests: int = 0

    @classmethod
    def of(cls, call: Call) -> Self:
        tokens = call.input_tokens + call.cache_create_tokens + call.output_tokens
        return cls(call.cost, tokens, call.output_tokens, int(call.outcome != "error"))

    def add(self, other: Amounts, sign: int = 1) -> None:
        self.usd += sign * other.usd
        self.tokens += sign * other.tokens
        self.output_tokens += sign * other.output_tokens
        self.requests += sign * other.requests

    def row(self) -> tuple[int, int, int, int]:
        return self.usd, self.tokens, self.output_tokens, self.requests

    def __getitem__(self, measure: Measure) -> int:
        amount: int = getattr(self, measure)
        return amount


class Budget(Struct, frozen=True, kw_only=True):
    name: str
    measure: Measure
    limit: int
    window: Window | None = None
    per: Label | None = None
    named_limits: Mapping[str, int] = {}
    """Limits of their own for some values of the `per` label."""
    hard: bool = True
    steer: bool = True
    pace: bool = False
    source: Source = "file"
    since: Micros = 0
    """It counts nothing earlier."""


class Standing(Struct, kw_only=True):
    """One bucket of a budget, at one moment."""

    budget: Budget
    label: str | None = None
    bucket: str
    """Its name in the ledger."""
    scope: str
    """Which calls it counts: see `store.scopes`."""
    window: Window | None
    since: Micros = 0
    """The last reset."""
    limit: int | None
    """With any override. None when unlimited."""
    extra: int = 0
    source: Source
    used: int
    held: int = 0
    oldest: Micros | None = None
    """The time of the earliest call that it counts."""
    ends_at: Micros | None = None
    """When it starts afresh all at once, if it ever does."""
    step: int = 0
    """The index of the mode that it calls for."""
    payers: tuple[Billing, ...]
    """The kinds of call that it limits."""

    @property
    def percent(self) -> float:
        return self.percent_at(self.used)

    def percent_at(self, used: int) -> float:
        if self.limit is None:
            return 0.0
        return used * 100 / self.limit if self.limit else 100.0

    @property
    def left(self) -> int:
        """Unspent. Negative past the limit."""
        return BOUNDLESS if self.limit is None else self.limit - self.used

    @property
    def room(self) -> int:
        """Unspent and unheld."""
        return self.left - self.held

    @property
    def frees_at(self) -> Micros | None:
        """When what it counts first drops: a calendar window ends, or the oldest call ages out."""
        if self.ends_at or self.window is None or self.oldest is None:
            return self.ends_at
        return self.window.end(self.oldest)

    @property
    def pauses(self) -> bool:
        return self.budget.hard and not self.budget.steer

    def start(self, now: Micros) -> Micros:
        return max(self.window.start(now), self.since) if self.window else self.since

    @property
    def title(self) -> str:
        budget = self.budget
        if budget.per is None:
            return f"'{budget.name}'"
        bucket = f"{budget.per} {self.label}" if self.label else f"calls with no {budget.per}"
        return f"'{budget.name}' ({bucket})"
