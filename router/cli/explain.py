"""`route "task" --explain`."""

from router.cli.terminal import console, plain_table
from router.decide.ticket import Decision, verdicts
from router.pricing.money import format_usd


def print_candidates(decision: Decision) -> None:
    table = plain_table("Candidate", ">Score", ">Cost", "Verdict")
    for candidate, verdict in verdicts(decision):
        cost = format_usd(candidate.cost) if candidate.cost else "free"
        style = "bold" if candidate is decision.choice else "dim" if candidate.obstacle else None
        table.add_row(candidate.option.name, f"{candidate.score:g}", cost, verdict, style=style)
    console().print("", table, sep="\n")
