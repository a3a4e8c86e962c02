"""Team keys."""

from msgspec import Struct

from router.budget.limits import Budget
from router.errors import Unauthorized
from router.store.ledger import Ledger
from router.types import Micros


class TeamKey(Struct, frozen=True, kw_only=True):
    name: str
    expires_at: Micros | None = None

    @property
    def budget(self) -> Budget | None:
        return None

    @property
    def rate(self) -> Budget | None:
        return None

    def check(self, now: Micros) -> None:
        if self.expires_at is not None and self.expires_at <= now:
            raise Unauthorized(f"The key {self.name!r} has expired; ask its owner for a new one.")


def team_key(ledger: Ledger, name: str | None) -> TeamKey | None:
    return ledger.state.get(f"key/{name}", TeamKey) if name else None
