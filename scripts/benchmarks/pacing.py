"""Replays a week of prompts that a weak and a strong model both answered, through the real admission.

scripts/bench pacing outcomes.jsonl.gz PREDICTIONS

PREDICTIONS are the classifier's out-of-fold ones, from scripts/train, so no prompt is judged by weights that
have seen it. The budget is a quarter of what the strong model would cost for the whole week.
"""

import gzip
import json
import random
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import click
import yaml
from msgspec.structs import replace

from router.booking import Books
from router.budget.windows import to_micros
from router.decide.admission import Terms, admit
from router.decide.ticket import Ticket, task_request
from router.lineup import Lineup
from router.pricing.sizing import size_of
from router.store.ledger import Ledger
from router.store.sqlite import SQLite
from router.types import DAY, DOLLAR, Assessment, Caller

MONDAY = to_micros(datetime(2027, 1, 4, tzinfo=UTC))
ENGINES = {
    "strong": {
        "model": "hosted_vllm/strong",
        "api_base": "http://127.0.0.1:9",
        "price": {"input": 3, "output": 15},
    },
    "weak": {"model": "hosted_vllm/weak", "api_base": "http://127.0.0.1:9", "free": True},
}
MATRIX = {"strong": {"all": 9}, "weak": {"all": 6}}
TO_THE_LIMIT = {"balanced": 100, "free_first": 100, "free_only": 100}
POLICIES = {
    "The strong model until the cap": (TO_THE_LIMIT, False),
    "The four modes": ({}, False),
    "The modes, with pacing": ({}, True),
    "Pacing, with free_first at 100": ({"free_first": 100, "free_only": 100}, True),
}


def replay(week, budget, modes, pace):
    """The quality gained over the weak model, and the dollars spent."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        spend = {"usd": f"{budget:.2f}", "window": "week", "timezone": "UTC", "pace": pace}
        settings = {"engines": ENGINES, "budgets": {"spend": spend}, "modes": modes}
        (home / "engines.yaml").write_text(yaml.safe_dump(settings))
        (home / "capability_matrix.json").write_text(json.dumps(MATRIX))
        roster = Lineup(environ={"ROUTER_HOME": folder}).roster
        times = (MONDAY + 7 * DAY * number // len(week) for number in range(len(week)))
        gained = spent = 0
        with closing(Ledger(SQLite(home / "ledger", lambda: next(times)))) as ledger:
            books = Books(ledger, roster.settings, lambda event: None)
            for row, assessment in week:
                request = task_request(row["prompt"])
                ticket = Ticket(
                    request=request, caller=Caller(), assessment=assessment, size=size_of(request.parts)
                )
                with books.writing():
                    decision = admit(books, roster, ticket, Terms())
                    if decision.choice.engine == "strong":
                        cost = round(row["strong_cost"] * DOLLAR)
                        books.settle(
                            replace(
                                decision.worst_case,
                                cost=cost,
                                output_tokens=row["output_tokens"],
                                outcome="ok",
                            )
                        )
                        gained += row["strong_score"] - row["weak_score"]
                        spent += cost
    return gained, spent / DOLLAR


@click.command()
@click.argument("outcomes", type=click.Path(exists=True, dir_okay=False))
@click.argument("predictions", type=click.File())
@click.option("--seed", default=0, help="Of the order in which the prompts arrive.")
def main(outcomes, predictions, seed):
    with gzip.open(outcomes, "rt") as lines:
        rows = [json.loads(line) for line in lines]
    predicted = (json.loads(line) for line in predictions)
    assessments = [
        Assessment(p["task_type"], p["difficulty"], round(p["expected_output_tokens"])) for p in predicted
    ]
    week = list(zip(rows, assessments, strict=True))
    random.Random(seed).shuffle(week)
    budget = sum(row["strong_cost"] for row in rows) / 4
    whole_gap = sum(row["strong_score"] - row["weak_score"] for row in rows)
    click.echo(f"{len(rows):,} prompts, a budget of ${budget:.2f}")
    click.echo(f"{'':<34}{'Gap closed':>11}{'Times the first':>17}{'Spent':>9}")
    first = None
    for name, (modes, pace) in POLICIES.items():
        gained, spent = replay(week, budget, modes, pace)
        first = first or gained
        click.echo(f"{name:<34}{gained / whole_gap:>11.1%}{gained / first:>17.2f}{f'${spent:.2f}':>9}")
