"""A pool of money, shared out over a planned number of waves."""

from msgspec import Struct

from router.types import Micros, Nanos


class WavePlan(Struct, frozen=True, kw_only=True):
    pool: Nanos
    count: int
    started_at: Micros
    shares: dict[str, Nanos] = {}
    """Of the waves that have started, in order."""
    excused: str | None = None
    """A wave whose overrun an override has accepted."""

    @property
    def current(self) -> str | None:
        return next(reversed(self.shares), None)

    def next_share(self, left: Nanos) -> Nanos:
        return max(0, left) // max(1, self.count - len(self.shares))
