"""Why nothing may serve a request, told so that its sender does the right thing next."""

import shlex
from typing import NamedTuple

from router.booking import Books
from router.booking.wording import fullness
from router.budget.limits import Standing
from router.budget.modes import SLACK, Steering
from router.budget.windows import iso, roughly
from router.config.budgets import format_amount
from router.config.home import command
from router.decide.candidates import Field
from router.decide.outlook import falls_to
from router.decide.ticket import Ticket
from router.errors import (
    BadRequest,
    BudgetRefusal,
    Busy,
    ConfirmationNeeded,
    Forbidden,
    NoEngine,
    PromptTooLong,
    RouterError,
)
from router.routing.options import Candidate, longest_prompt
from router.types import MINUTE, SECOND, Micros

BRIEF: Micros = 2 * MINUTE
"""An engine that will be back sooner is worth a retry, and makes a budget's refusal premature."""


class Refusal(NamedTuple):
    error: RouterError
    cause: Standing | None = None
    why: str = ""
    """For the alert and the audit log."""


class Blocks:
    """What an admission ran into on its way down the candidates."""

    def __init__(self, steering: Steering) -> None:
        self.steering = steering
        self.budget: tuple[Standing, int] | None = None
        """The budget that was short, and the least that any candidate needed of it."""
        self.delay: RouterError | None = None
        """The passing obstacle that will clear first."""

    def note_budget(self, standing: Standing, needed: int) -> None:
        if self.budget is None or (self.budget[0] is standing and needed < self.budget[1]):
            self.budget = standing, needed

    def note_wait(self, why: str, wait: Micros) -> None:
        text = f"{why.rstrip('.')}. Try again in about {roughly(wait)}."
        self.note_delay(Busy(text, retry_after=max(1, wait / SECOND)))

    def note_delay(self, error: RouterError) -> None:
        if self.delay is None or (error.retry_after or 0) < (self.delay.retry_after or 0):
            self.delay = error


def paused(books: Books, standing: Standing, needed: int = 0) -> Refusal:
    why = _shortfall(standing, needed)
    text = f"{why} The work is paused. {_frees(books, standing, needed)}{_remedy(standing)}"
    return Refusal(BudgetRefusal(text), standing, why)


def overrun_wave(last: Standing, wave: str | None) -> Refusal:
    why = f"{fullness(last)}, which is more than its share, so wave {wave} may not start."
    remedy = f"The owner can accept that with `{command()} budget override 0 --name waves`."
    return Refusal(BudgetRefusal(f"{why} {remedy}"), last, why)


def too_many_holds(standing: Standing) -> Refusal:
    text = f"What is left of budget {standing.title} is held by calls in flight; try again when they finish."
    return Refusal(Busy(text, retry_after=5))


def too_fast(rate: Standing, now: Micros) -> Refusal:
    text = (
        f"This key may make {rate.limit:,} requests per {rate.window}; slow down, or ask for a higher rate."
    )
    return Refusal(Busy(text, retry_after=max(1, ((rate.frees_at or now) - now) / SECOND)))


def no_way(books: Books, ticket: Ticket, field: Field, blocks: Blocks) -> Refusal:
    candidates = field.candidates
    failures = [failure for failure in ticket.failures.values() if failure.kind != "overflow"]
    passing = [failure for failure in failures if failure.kind in ("transient", "timeout")]
    if passing:
        return Refusal(passing[0])
    if blocks.delay and (blocks.delay.retry_after or 0) * SECOND <= BRIEF:
        return Refusal(blocks.delay)
    if any(candidate.obstacle in ("mode", "budget") for candidate in candidates):
        return _barred(books, ticket, candidates, blocks)
    if failures or blocks.delay:
        # The request is at fault only if no engine that could have taken it has failed.
        return Refusal(blocks.delay or min(failures, key=lambda failure: failure.kind == "unfit"))
    if too_short := [candidate for candidate in candidates if candidate.obstacle == "length"]:
        return Refusal(_too_long(ticket, too_short))
    obstacles = {candidate.obstacle for candidate in candidates}
    if "ability" in obstacles:
        return Refusal(BadRequest(f"No engine can serve this request. {_each(candidates)}"))
    if "unready" in obstacles:
        return Refusal(NoEngine(f"No engine is ready for this request. {_each(candidates)}"))
    return Refusal(Forbidden(f"No engine may serve this request. {_each(candidates)}"))


def _too_long(ticket: Ticket, too_short: list[Candidate]) -> RouterError:
    roomiest = max(too_short, key=lambda candidate: candidate.option.offer.context)
    failure = ticket.failures.get(roomiest.option.name)
    if failure and failure.original and ticket.request.format == "messages":
        return failure
    most = longest_prompt(roomiest.option.offer, ticket.request)
    return PromptTooLong(max(roomiest.size.likely, most + 1), most)


def _barred(books: Books, ticket: Ticket, candidates: list[Candidate], blocks: Blocks) -> Refusal:
    free = [c for c in candidates if c.option.tier == "free"]
    others = f" {_each(free, ticket)}" if free else ""
    if blocks.budget:
        standing, needed = blocks.budget
        why = _shortfall(standing, needed)
        text = f"{why}{others} {_frees(books, standing, needed)}{_remedy(standing)}"
        return Refusal(BudgetRefusal(text), standing, why)
    cause = blocks.steering.cause
    confirm = "Send `x-route-confirm: true` to allow a paid call that fits what is left."
    if cause is None:
        held = books.standings.mode_floor() == "free_only"
        remedy = f"The owner can run `{command()} mode auto`." if held else "Leave out `x-route-mode`."
        text = f"The mode is held at free_only, so paid engines are not used.{others} {remedy}"
        return Refusal(ConfirmationNeeded(text))
    why = f"{fullness(cause)}, so only free engines may serve."
    loosens_at = int((cause.limit or 0) * (books.settings.mode_thresholds[-1] - SLACK) / 100)
    text = f"{why}{others} {_frees(books, cause, (cause.limit or 0) - loosens_at)}{_remedy(cause)}"
    return Refusal(
        ConfirmationNeeded(f"{text} {confirm}") if cause.left > 0 else BudgetRefusal(text), cause, why
    )


def _shortfall(standing: Standing, needed: int) -> str:
    if standing.left <= 0:
        return f"{fullness(standing)}."
    most = format_amount(standing.budget.measure, needed)
    return f"{fullness(standing)}, and this call could take up to {most}; a lower output cap takes less."


def _frees(books: Books, standing: Standing, needed: int) -> str:
    if not standing.limit:
        return ""
    if needed > standing.limit:
        return "That is more than its whole limit. "
    at = falls_to(books.ledger, standing, standing.limit - max(needed, 1))
    if at is None:
        return "It does not free up by itself. "
    return f"It frees up in about {roughly(at - books.ledger.now)} ({iso(at)[:16]}Z). "


def _remedy(standing: Standing) -> str:
    budget = standing.budget
    options = "" if budget.name == "spend" else f" --name {shlex.quote(budget.name)}"
    if standing.label:
        options += f" --{budget.per} {shlex.quote(standing.label)}"
    reach = f", for every {budget.per}," if budget.per and not standing.label else ""
    return f"Its owner can raise it{reach} with `{command()} budget override AMOUNT{options}`."


def _each(candidates: list[Candidate], ticket: Ticket | None = None) -> str:
    """One sentence for each engine."""
    failures = ticket.failures if ticket else {}
    sentences = {
        c.engine: str(failures.get(c.option.name) or f"{c.engine} {c.detail}") for c in reversed(candidates)
    }
    return " ".join(f"{sentences[name].rstrip('.')}." for name in dict.fromkeys(c.engine for c in candidates))
