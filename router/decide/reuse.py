"""The cache of exact repeats: which answers are kept, and when one may be given again."""

from hashlib import sha256
from typing import NamedTuple

from msgspec.json import encode

from router.booking import Books
from router.booking.keys import team_key
from router.booking.wording import fullness
from router.budget.limits import Standing
from router.budget.modes import tighter
from router.budget.windows import roughly
from router.decide.admission import Terms, decide
from router.decide.candidates import weigh
from router.decide.roster import Roster
from router.decide.status import steering_now
from router.decide.ticket import Decision, Ticket
from router.errors import BudgetRefusal, Busy, NoEngine
from router.store import scopes
from router.store.answers import Answers, Origin
from router.store.calls import new_id
from router.types import Call, Mode, Request

MOST_ANSWER_BYTES = 4 * 2**20
_TELLING_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
"""They can change what a provider answers."""


class Reused(NamedTuple):
    decision: Decision
    """Its `worst_case` is the row that was booked."""
    body: bytes


def fingerprint_of(ticket: Ticket) -> str | None:
    """The same for exact repeats under one key. None for a request that must always reach an engine."""
    request, caller = ticket.request, ticket.caller
    # The provider's own history and tools make the same body a different question each time.
    if request.kept_history or request.server_tools or _asks(request, "no-store"):
        return None
    asker = caller.labels.key, caller.login and str(caller.login), caller.task
    envelope = request.format, request.model, request.stream, request.query
    headers = [request.headers.get(name) for name in _TELLING_HEADERS]
    fields = sorted(request.fields.items())
    return sha256(encode([ascii((asker, envelope, headers)), fields])).hexdigest()


def reuse(books: Books, roster: Roster, ticket: Ticket, fingerprint: str) -> Reused | None:
    """Book a kept answer as given again, if there is one that this caller may have."""
    ledger, cache = books.ledger, roster.settings.cache
    kept = Answers(ledger.database).get(fingerprint, ledger.now)
    if not kept or not cache or _asks(ticket.request, "no-cache"):
        return None
    origin, body = kept
    steering, standings = steering_now(books, ticket.caller, None if ticket.caller.login else "paid")
    mode = steering.mode
    # An answer from leaner times is not passed off as the best that the budget now allows.
    if ledger.now - origin.at >= cache.lifetime or not _reaches(mode, tighter(cache.from_mode, origin.mode)):
        return None
    candidates = weigh(ledger, roster, ticket).candidates
    giver = next((candidate for candidate in candidates if candidate.option.name == origin.option), None)
    if giver is None or giver.obstacle == "forbidden" or _is_stopped(books, roster, ticket, standings):
        return None
    giver.obstacle, offer, labels = None, giver.option.offer, ticket.caller.labels
    reason = f"{origin.option} answered the same request {roughly(ledger.now - origin.at)} ago."
    call = Call(
        id=new_id("call", ledger.now),
        at=ledger.now,
        engine=offer.engine.name,
        model=offer.model,
        billing="free",
        outcome="cached",
        mode=mode,
        task_type=ticket.assessment.task_type,
        reason=reason,
        session=labels.session,
        wave=labels.wave,
        project=labels.project,
        agent=labels.agent,
        key=labels.key,
        reply_id=origin.reply_id,
        list_cost=origin.list_cost,
        estimated_cost=0,
    )
    books.enter(ticket.caller)
    ledger.calls.add(call)
    fullest = max(standings, key=lambda standing: standing.percent, default=None)
    decision = Decision(
        choice=giver,
        mode=mode,
        reason=reason,
        warning=f"{fullness(fullest)}."
        if fullest and fullest.percent >= roster.settings.alerts.warning
        else None,
        output_cap=None,
        cap_lowered=False,
        worst_case=call,
        held=False,
        home=origin.option,
        switched=False,
        fallbacks=[],
        candidates=[giver],
    )
    return Reused(decision, body)


def _is_stopped(books: Books, roster: Roster, ticket: Ticket, standings: list[Standing]) -> bool:
    """A pause and a key's rate stop hits too. Lack of money, or of a working engine, does not."""
    try:
        decide(books, roster, ticket, Terms())
    except BudgetRefusal:
        return any(standing.pauses for standing in standings)
    except Busy, NoEngine:
        key = team_key(books.ledger, ticket.caller.labels.key)
        return bool(key and key.rate and books.standings.quota(key.rate, scopes.caller(key.name)).room < 1)
    return False


class Copy:
    """An answer as its client gets it, gathered so that it can be kept."""

    def __init__(self, fingerprint: str) -> None:
        self._fingerprint = fingerprint
        self._body: bytearray | None = bytearray()

    def add(self, piece: bytes) -> None:
        if self._body is not None and len(self._body) + len(piece) <= MOST_ANSWER_BYTES:
            self._body += piece
        else:
            self._body = None

    def keep(self, books: Books, decision: Decision, call: Call) -> None:
        cache = books.settings.cache
        cut_by_budget = decision.cap_lowered and call.output_tokens >= (decision.output_cap or 0)
        sound = call.outcome == "ok" and not call.estimated and not cut_by_budget
        if cache and self._body and sound and _reaches(decision.mode, cache.from_mode):
            origin = Origin(
                at=call.at,
                option=decision.option.name,
                mode=decision.mode,
                list_cost=call.list_cost,
                reply_id=call.reply_id,
            )
            answers = Answers(books.ledger.database)
            answers.delete_expired(books.ledger.now)
            answers.put(
                self._fingerprint, origin, bytes(self._body), call.at + cache.lifetime, cache.max_bytes
            )


def _reaches(mode: Mode, threshold: Mode) -> bool:
    return tighter(mode, threshold) == mode


def _asks(request: Request, directive: str) -> bool:
    return directive in request.headers.get("cache-control", "").lower()
