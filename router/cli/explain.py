"""`route "task" --explain`."""

from typing import Any

from router.cli.terminal import console, plain_table
from router.pricing.money import format_usd
from router.types import DOLLAR


def print_candidates(candidates: list[dict[str, Any]]) -> None:
    """As the decision's JSON has them, the winner first."""
    table = plain_table("Candidate", ">Score", ">Cost", "Verdict")
    for place, candidate in enumerate(candidates):
        name = f"{candidate['engine']}/{candidate['model'].partition('/')[2]}"
        cost, verdict = round(candidate["estimated_cost"] * DOLLAR), candidate["verdict"]
        style = "bold" if place == 0 else "dim" if verdict.startswith("Ruled out") else None
        table.add_row(
            name, f"{candidate['score']:g}", format_usd(cost) if cost else "free", verdict, style=style
        )
    console().print("", table, sep="\n")
