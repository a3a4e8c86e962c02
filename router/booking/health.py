"""Engines that have failed, and are left to rest. Every process sees the same list."""

from collections.abc import Mapping

from msgspec import Struct

from router.errors import EngineFailure, FailureKind
from router.store.ledger import Ledger
from router.types import DAY, HOUR, MINUTE, SECOND, Labels, Micros, Offer

_NAME = "rests"
USUAL_RESTS: Mapping[FailureKind, Micros] = {
    "transient": 10 * SECOND,
    "down": 30 * SECOND,
    "timeout": 30 * SECOND,
    "exhausted": 10 * MINUTE,
}
QUIET_FOR = HOUR
"""An engine that keeps failing raises one alert, until it has answered or been left alone this long."""


class Rest(Struct, frozen=True):
    until: Micros
    why: str
    firm: bool
    """The provider named the delay. Otherwise the engine is still tried when nothing else can serve."""
    alerted: bool


def rest_name(offer: Offer, labels: Labels) -> str:
    """By model, as providers' limits are; and a subscription's limits are its holder's alone."""
    holder = labels.key if offer.engine.billing == "subscription" else None
    return f"{offer.engine.name}/{offer.bare_model}" + (f" ({holder})" if holder else "")


def rests(ledger: Ledger) -> Mapping[str, Rest]:
    return ledger.state.get(_NAME, dict[str, Rest]) or {}


def note_failure(ledger: Ledger, name: str, failure: EngineFailure) -> bool:
    """True if this is news that deserves an alert."""
    if failure.kind not in USUAL_RESTS:
        return False
    recent = {other: rest for other, rest in rests(ledger).items() if rest.until > ledger.now - QUIET_FOR}
    delay = int(min((failure.retry_after or 0) * SECOND, 7 * DAY))
    alerted = name in recent and recent[name].alerted
    is_news = not alerted and not (failure.kind == "transient" and failure.status == 429)
    rest = Rest(
        ledger.now + (delay or USUAL_RESTS[failure.kind]), str(failure), delay > 0, alerted or is_news
    )
    if name in recent and recent[name].firm and recent[name].until > rest.until:
        return False
    ledger.state.put(_NAME, {**recent, name: rest})
    return is_news


def note_success(ledger: Ledger, name: str) -> None:
    known = rests(ledger)
    # A call that was already under way says nothing against a delay that the provider has named since.
    if name in known and not (known[name].firm and known[name].until > ledger.now):
        ledger.state.put(_NAME, {other: rest for other, rest in known.items() if other != name})
