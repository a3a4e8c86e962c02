"""The budgets that limit one Claude Code session, from the proxy or else from the ledger."""

from collections.abc import Mapping
from decimal import Decimal

import msgspec
from msgspec import Struct

from router.agents.hooks.events import HookEvent
from router.agents.hooks.proxy import Proxy
from router.pricing.money import format_usd
from router.types import DOLLAR, Mode
lazy from router.agents.hooks.ledger import ledger_status


class Gauge(Struct):
    """A budget, as the status's JSON has it."""

    name: str
    limit: float | None
    used: float
    percent: float
    unit: str
    per: str | None
    label: str | None
    enforcement: str
    steer: bool
    source: str
    window: str | None = None
    resets_at: str | None = None

    @property
    def stops_work(self) -> bool:
        """A subscription's limit is soft here only because its provider enforces it."""
        return self.enforcement == "hard" or self.source == "provider"

    @property
    def title(self) -> str:
        return f"{self.name.removeprefix('plan_')} limit" if self.source == "provider" else self.name

    @property
    def amounts(self) -> str | None:
        if self.source == "provider":
            return None
        numbers = [number for number in (self.used, self.limit) if number is not None]
        if self.unit == "usd":
            return " of ".join(format_usd(int(Decimal(str(number)) * DOLLAR)) for number in numbers)
        return f"{' of '.join(f'{number:,.0f}' for number in numbers)} {self.unit.replace('_', ' ')}"

    @property
    def fullness(self) -> str:
        what = f"The subscription's {self.title}" if self.source == "provider" else f"Budget '{self.name}'"
        return f"{what} is {int(self.percent):,}% used" + (f" ({self.amounts})" if self.amounts else "")


class Gauges(Struct):
    mode: Mode = msgspec.field(name="recommended_routing")

    paused: bool
    budgets: list[Gauge]
    engine: str | None = None
    """With no proxy, the engine under which Claude Code is booked."""

    @property
    def limiting(self) -> list[Gauge]:
        """Fullest first, without those that only raise alerts."""
        limited = [g for g in self.budgets if g.limit is not None and (g.steer or g.stops_work)]
        return sorted(limited, key=lambda gauge: -gauge.percent)


def read_gauges(event: HookEvent, proxy: Proxy | None, environ: Mapping[str, str]) -> Gauges:
    if proxy is None:
        return msgspec.convert(ledger_status(event, environ), Gauges, from_attributes=True)
    return proxy.read(Gauges, "GET", f"/v1/budget?payer={proxy.payer}")
