"""What a proxy tells of a run, at its start and at its end."""

from msgspec import Struct

from router.types import Billing, Micros, Mode, Nanos


class Served(Struct, frozen=True):
    engine: str
    model: str
    billing: Billing
    calls: int
    cost: Nanos
    list_cost: Nanos


class EnvironmentBudget(Struct, frozen=True):
    name: str
    limit: int
    per: str | None


class RunState(Struct, frozen=True, kw_only=True):
    now: Micros
    mode: Mode
    reason: str
    engines: dict[str, Billing]
    """Those that are ready, and that the run's key and terms allow."""
    takes_login: list[str]
    """The engines that stand for a Claude subscription."""
    environment: list[EnvironmentBudget]
    """What the COST_BUDGET_ variables gave the proxy."""
    served: list[Served] = []
    """The one that answered last comes last."""
    held: Nanos = 0
    """For the session's calls that are still in flight."""
