"""Team keys. Calls, jobs and cached answers go by a key's name, so a name is never given out twice."""

import os
from functools import lru_cache
from zoneinfo import ZoneInfo
lazy from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from router.budget.limits import Budget
from router.budget.windows import Rolling, parse_window
from router.config.budgets import KEY_BUDGET
from router.config.document import suggestion
from router.errors import BadRequest, NotFound, Unauthorized
from router.store.ledger import Ledger
from router.types import Micros, Nanos, Secret

PREFIX = "sk-route-team-"
BY_NAME, BY_DIGEST = "key/", "digest/"
"""How their names in the ledger's state begin."""


class Allowance(Struct, frozen=True):
    limit: Nanos
    window: str | None = None
    zone: str | None = None
    """Kept with the key, so that every node starts its day at the same moment."""


class Rate(Struct, frozen=True):
    requests: int
    per: Micros


class TeamKey(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    digest: str = ""
    created_at: Micros = 0
    expires_at: Micros | None = None
    revoked_at: Micros | None = None
    allowance: Allowance | None = None
    most_requests: Rate | None = None
    engines: frozenset[str] | None = None
    labels: dict[str, str] = {}
    """No header can change these."""

    @property
    def budget(self) -> Budget | None:
        return _budget(self.allowance) if self.allowance else None

    @property
    def rate(self) -> Budget | None:
        return _rate(self.most_requests) if self.most_requests else None

    def state(self, now: Micros) -> str:
        if self.revoked_at is not None:
            return "revoked"
        return "expired" if self.expires_at is not None and self.expires_at <= now else "active"

    def check(self, now: Micros) -> None:
        if (state := self.state(now)) != "active":
            raise Unauthorized(f"The key {self.name!r} is {state}; ask the proxy's owner for another.")


@lru_cache(maxsize=1024)
def _budget(allowance: Allowance) -> Budget:
    limit, text = allowance.limit, allowance.window
    window = parse_window(text, ZoneInfo(allowance.zone or "UTC")) if text else None
    return Budget(name=KEY_BUDGET, measure="usd", limit=limit, window=window, per="key", source="key")


@lru_cache(maxsize=1024)
def _rate(rate: Rate) -> Budget:
    return Budget(name="rate", measure="requests", limit=rate.requests, window=Rolling(rate.per), steer=False)


def digest_of(secret: bytes) -> str:
    """A secret is 192 random bits, so a slow hash would add nothing."""
    return sha256(secret).hexdigest()


def team_key(ledger: Ledger, name: str | None) -> TeamKey | None:
    return ledger.state.get(BY_NAME + name, TeamKey) if name else None


def key_with_digest(ledger: Ledger, digest: str) -> TeamKey | None:
    if key := team_key(ledger, ledger.state.get(BY_DIGEST + digest, str)):
        key.check(ledger.now)
    return key


def every_key(ledger: Ledger) -> list[TeamKey]:
    return list(ledger.state.each(BY_NAME, TeamKey).values())


def find_key(ledger: Ledger, typed: str) -> TeamKey:
    """By its name in any letter case, or by its secret, which may be all that a leak shows."""
    if typed.startswith(PREFIX):
        if key := team_key(ledger, ledger.state.get(BY_DIGEST + digest_of(typed.encode()), str)):
            return key
        raise NotFound("No key has that secret; give the key's name instead.")
    keys = {key.name.casefold(): key for key in every_key(ledger)}
    if typed.casefold() not in keys:
        hint = suggestion(typed, [key.name for key in keys.values()]) if keys else "none has been created"
        raise NotFound(f"There is no key {typed[:80]!r}; {hint}")
    return keys[typed.casefold()]


def create_key(ledger: Ledger, key: TeamKey) -> tuple[TeamKey, Secret]:
    for other in every_key(ledger):
        if other.name.casefold() == key.name.casefold():
            raise BadRequest(
                f"The name {other.name!r} is taken (that key is {other.state(ledger.now)}); choose another."
            )
    return with_new_secret(ledger, replace(key, created_at=ledger.now))


def with_new_secret(ledger: Ledger, key: TeamKey) -> tuple[TeamKey, Secret]:
    secret = Secret(PREFIX + os.urandom(24).hex())
    if key.digest:
        ledger.state.put(BY_DIGEST + key.digest, None)
    key = replace(key, digest=digest_of(secret.encode()))
    ledger.state.put(BY_DIGEST + key.digest, key.name)
    save_key(ledger, key)
    return key, secret


def save_key(ledger: Ledger, key: TeamKey) -> None:
    ledger.state.put(BY_NAME + key.name, key)
