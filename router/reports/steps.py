"""What a plan comes to, and an estimate prices."""

from decimal import Decimal

from msgspec import Struct

from router.types import TaskType

MOST_CALLS, MOST_TOKENS = 10**9, 10**9


class Step(Struct, frozen=True, kw_only=True):
    """Some agents of one kind, in one place of the plan. Tokens are for each call."""

    phase: str | None = None
    wave: str | None = None
    agent: str | None = None
    kind: str | None = None
    """Whose ratio it takes, if not that of its own name."""
    repeats: int = 1
    """How many times its wave runs."""
    count: int = 1
    calls: int = 1
    input_tokens: int | None = None
    output_tokens: int | None = None
    ratio: Decimal | None = None
    model: str = "auto"
    task_type: TaskType | None = None
    task: str | None = None
    tools: bool | None = None

    @property
    def all_calls(self) -> int:
        return self.repeats * self.count * self.calls
