"""Whether the budget allows a job the engine that it deserves."""

from typing import NamedTuple

from router.booking import Books
from router.decide.admission import Terms, decide
from router.decide.candidates import weigh
from router.decide.roster import Roster
from router.decide.supposing import choice_in
from router.decide.ticket import Decision, Ticket
from router.errors import LedgerError, RouterError, Unauthorized
from router.routing.options import Candidate
from router.store.jobs import Job
from router.types import Request


class Readiness(NamedTuple):
    option: str | None
    """What `quality_first` would choose, or the caller's own mode if that is tighter."""
    obstacle: str | None
    """None when it may run now."""


def readiness(books: Books, roster: Roster, job: Job) -> Readiness:
    """It raises Unauthorized if the job's key is no longer good."""
    request = Request(format="chat", fields={}, headers={}, model=job.model, output_cap=job.output_cap)
    ticket = Ticket(request=request, caller=job.caller, assessment=job.assessment, size=job.size)
    option = job.option
    try:
        field = weigh(books.ledger, roster, ticket)
        deserved = choice_in(job.caller.mode, field, ticket)
        earlier = next((c for c in field.candidates if c.option.name == job.option), None)
        # A node that lacks an engine's key must not settle for less than another node could give.
        if earlier and earlier.obstacle == "unready" and (not deserved or earlier.score > deserved.score):
            deserved = earlier
        option = deserved.option.name if deserved else option
        decision = decide(books, roster, ticket, Terms())
    except Unauthorized, LedgerError:
        raise
    except RouterError as refusal:
        return Readiness(option, str(refusal))
    if decision.option.name == option:
        return Readiness(option, None)
    return Readiness(option, _passed_over(decision, option))


def _passed_over(decision: Decision, option: str | None) -> str:
    deserved: Candidate | None = next((c for c in decision.candidates if c.option.name == option), None)
    if deserved and deserved.obstacle:
        return f"{option} {deserved.detail.rstrip('.')}."
    return f"The mode is {decision.mode}, which would give it {decision.option.name}."
