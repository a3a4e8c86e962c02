"""The warning that a decision carries once a budget is nearly used."""

from collections.abc import Iterable

from router.booking.wording import fullness
from router.budget.limits import Amounts, Standing
from router.decide.ticket import Ticket
from router.routing.options import Candidate
from router.types import Billing


def warning_of(
    standings: Iterable[Standing], payer: Billing, choice: Candidate, ticket: Ticket, from_percent: float
) -> str | None:
    billing, output = choice.option.offer.engine.billing, ticket.expected_output
    likely = Amounts(choice.cost, choice.size.likely - choice.size.cached + output, output, 1)
    fullest, highest, cost = None, from_percent, 0
    for standing in standings:
        if payer in standing.payers and standing.limit is not None:
            counted = billing in standing.payers and standing.source != "provider"
            amount = likely[standing.budget.measure] if counted else 0
            if (percent := standing.percent_at(standing.used + amount)) >= highest:
                fullest, highest, cost = standing, percent, amount
    if fullest is None:
        return None
    if not cost:
        return f"{fullness(fullest)}."
    calls = max(0, fullest.left) // cost
    return f"{fullness(fullest)}; about {calls:,} more such {'call fits' if calls == 1 else 'calls fit'}."
