"""What the policy would choose in a given mode, whatever the budgets hold and however the engines are."""

from copy import copy

from router.decide.candidates import Field
from router.decide.ticket import Ticket
from router.routing.options import Candidate
from router.routing.policy import Situation, rank
from router.types import Mode


def choice_in(mode: Mode, field: Field, ticket: Ticket) -> Candidate | None:
    situation = Situation(
        mode=mode,
        work=field.work,
        difficulty=ticket.assessment.difficulty,
        asked=field.wish.asked,
        ceiling=field.wish.ceiling,
    )
    # Copies, since ranking marks those that it rules out.
    fit = [copy(candidate) for candidate in field.candidates if candidate.obstacle is None]
    return next(iter(rank(fit, situation).order), None)
