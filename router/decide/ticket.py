"""A request on its way through the router, and the decision that sends it to an engine."""

from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.json import encode

from router.clients import human_words
from router.config.weights import load_classifier
from router.dialects import DIALECTS
from router.errors import EngineFailure
from router.pricing.money import to_usd
from router.pricing.sizing import Size, size_of
from router.routing.options import Candidate, Option
from router.routing.policy import USUAL_DIFFICULTY
from router.types import Assessment, Call, Caller, Mode, Nanos, Request

USUAL_OUTPUT_TOKENS = 500
"""Expected of a request that names its own task, and so skips the classifier."""
_EMBEDDING = Assessment("general", 0.0, 0)


class Decision(Struct, kw_only=True):
    choice: Candidate
    mode: Mode
    reason: str
    warning: str | None
    output_cap: int | None
    cap_lowered: bool
    worst_case: Call
    """The row that is booked if the call is never heard of again. Its id is the call's."""
    held: bool
    """False for a free call that no limit counts."""
    home: str
    """The option that routing wanted, before any failure."""
    switched: bool
    fallbacks: list[Candidate]
    candidates: list[Candidate]

    @property
    def option(self) -> Option:
        return self.choice.option

    @property
    def estimated_cost(self) -> Nanos:
        return self.worst_case.estimated_cost or 0


class Ticket(Struct, kw_only=True):
    request: Request
    caller: Caller
    assessment: Assessment
    size: Size
    failures: dict[str, EngineFailure] = {}
    """By option, in the order that they happened."""
    decision: Decision | None = None
    """The latest."""
    reason: str | None = None
    """Why its engine was named, where the router itself named it."""
    queued: bool = False
    """It is waiting for other calls' holds."""

    @property
    def expected_output(self) -> int:
        expected = self.assessment.expected_output_tokens
        return min(expected, self.request.output_cap or expected) * self.request.choices


def open_ticket(request: Request, caller: Caller) -> Ticket:
    if request.format == "embeddings":
        assessment = _EMBEDDING
    elif caller.task:
        assessment = Assessment(caller.task, USUAL_DIFFICULTY, USUAL_OUTPUT_TOKENS)
    else:
        words = human_words(request)
        assessment = _assess_again(words) if request.in_tool_loop else load_classifier().assess(words)
    return Ticket(request=request, caller=caller, assessment=assessment, size=size_of(request.parts))


@lru_cache(64)
def _assess_again(words: str) -> Assessment:
    """Every step of a tool loop follows the same words."""
    return load_classifier().assess(words)


def task_request(task: str, model: str = "auto", *, stream: bool = False) -> Request:
    """A task typed by itself, as a Chat request."""
    text = task.encode(errors="replace").decode()
    body = {"model": model, "messages": [{"role": "user", "content": text}], "stream": stream}
    return DIALECTS["chat"].read(encode(body), {})


def decision_json(ticket: Ticket, decision: Decision, *, explain: bool = False) -> dict[str, Any]:
    offer = decision.option.offer
    engines = dict.fromkeys(candidate.engine for candidate in decision.fallbacks)
    facts: dict[str, Any] = {
        "engine": offer.engine.name,
        "model": offer.model,
        "mode": decision.mode,
        "task_type": ticket.assessment.task_type,
        "difficulty": round(ticket.assessment.difficulty, 4),
        "expected_output_tokens": ticket.assessment.expected_output_tokens,
        "reason": decision.reason,
        "estimated_cost": to_usd(decision.estimated_cost),
        "warning": decision.warning,
        "fallbacks": [name for name in engines if name != offer.engine.name],
        "ready": offer.engine.missing is None,
        "missing": offer.engine.missing,
    }
    if explain:
        facts["candidates"] = [
            {
                "engine": candidate.engine,
                "model": candidate.option.offer.model,
                "score": candidate.score,
                "estimated_cost": to_usd(candidate.cost),
                "verdict": verdict,
            }
            for candidate, verdict in verdicts(decision)
        ]
    return facts


def verdicts(decision: Decision) -> list[tuple[Candidate, str]]:
    """Every candidate, the winner first, with why it won, lost or was ruled out."""
    choice = decision.choice
    ranked = [(choice, f"Chosen. {decision.reason}")]
    for place, other in enumerate(decision.fallbacks, 1):
        if other.score < choice.score:
            why = f"it scores {choice.score - other.score:.1f} less"
        elif other.cost > choice.cost:
            why = f"it costs more, and is not worth that in {decision.mode}"
        else:
            why = "it is no better a fit for what was asked"
        ranked.append((other, f"Fallback {place}: {why}."))
    return ranked + [(c, f"Ruled out: it {c.detail}.") for c in decision.candidates if c.obstacle]
