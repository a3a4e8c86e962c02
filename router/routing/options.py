"""What routing chooses among, and what can stand in a choice's way."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from router.pricing.sizing import Size
from router.pricing.tariff import Attos, Tariff
from router.types import Caller, Nanos, Offer, Request

Tier = Literal["free", "economy", "expensive"]
Obstacle = Literal[
    # It could never take this request.
    "unready",
    "forbidden",
    "ability",
    "length",
    # It could, but may not.
    "weak",
    "mode",
    "budget",
    # It may, but not at this moment.
    "quota",
    "resting",
    "failed",
    "ledger",
]

SHORTEST_ANSWER, AGENTS_ANSWER = 256, 4096
"""Tokens that must be left for the answer where it shares the window with the prompt."""
_ABILITY_NAMES = {"json": "a JSON output format"}


class Option(Struct, frozen=True, kw_only=True):
    """One model on one engine, with its price and its scores."""

    name: str
    """ENGINE/model, as a request would name it."""
    offer: Offer
    tariff: Tariff
    tier: Tier
    list_price: Attos
    scores: Mapping[str, float]


class Candidate(Struct, gc=False):
    """An option, weighed for one request."""

    option: Option
    score: float
    size: Size
    cost: Nanos
    """The likely cost at list prices, even on a subscription."""
    obstacle: Obstacle | None = None
    detail: str = ""
    """The obstacle, as words that can follow the engine's name."""

    @property
    def engine(self) -> str:
        return self.option.offer.engine.name

    def rule_out(self, obstacle: Obstacle, detail: str) -> None:
        self.obstacle, self.detail = obstacle, detail


def is_agent_work(request: Request) -> bool:
    return "tools" in request.needs


def unfitness(offer: Offer, request: Request, caller: Caller, size: Size) -> tuple[Obstacle, str] | None:
    """Why this model could not take this request, whatever the budget."""
    engine = offer.engine
    if caller.engines is not None and engine.name not in caller.engines:
        return "forbidden", "is not among this key's engines"
    if caller.local and not engine.local:
        return "forbidden", "is not on this machine, and the request is marked local"
    if caller.private and engine.trains_on_prompts:
        return "forbidden", "trains on prompts, and the request is marked private"
    if not engine.takes_agents and (caller.agent_client or is_agent_work(request)):
        return "forbidden", f"gets agent work only with engines.{engine.name}.agents set to true"
    if not request.needs <= offer.abilities:
        lacking = sorted(request.needs - offer.abilities)
        return "ability", f"cannot take {' or '.join(_ABILITY_NAMES.get(name, name) for name in lacking)}"
    # An embedding's limit is for each of its inputs, which the provider checks.
    longest = longest_prompt(offer, request)
    if size.likely > longest and request.format != "embeddings":
        return "length", f"takes {longest:,} tokens, and the prompt has about {size.likely:,}"
    return None


def longest_prompt(offer: Offer, request: Request) -> int:
    if not offer.engine.local:
        return offer.context
    # An agent takes an answer that the window cut short for the end of its work.
    for_an_agent = min(offer.context // 8, AGENTS_ANSWER, request.output_cap or AGENTS_ANSWER)
    return offer.context - max(SHORTEST_ANSWER, for_an_agent if is_agent_work(request) else 0)
