"""How much a pacing budget asks of each dollar."""

from router.booking import Books
from router.budget.limits import Standing
from router.types import Billing


def bar_of(books: Books, standings: list[Standing], payer: Billing) -> float | None:
    return None
