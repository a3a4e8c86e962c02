"""`route advise`."""

import click
lazy from rich.console import Group
lazy from rich.text import Text

from router.booking import open_books
from router.cli.import_ import finish_stopped_imports
from router.cli.options import common, labelled, print_json
from router.cli.periods import parse_days
from router.config.settings import load_settings
from router.types import Labels
lazy from router.cli.report_texts import cents, printable
lazy from router.cli.terminal import console, plain_table
lazy from router.reports import advice
lazy from router.reports.queries import select


@click.command()
@click.argument("days", type=parse_days, default="30")
@labelled("session", "project", "wave", "agent", "key")
@common
def advise(days: int, labels: Labels, as_json: bool) -> None:
    """Find savings in the last DAYS days (30 if not given), each with dollars a month and what to change."""
    settings = load_settings()
    with open_books(settings) as books:
        finish_stopped_imports(books)
        with select(books.ledger, labels, days=days) as calls:
            found = advice.advise(calls, settings)
    if as_json:
        print_json(advice.advice_json(found))
        return

    table = plain_table(">", "")
    for tip in found.tips:
        title, evidence, change = map(printable, (tip.title, tip.evidence, tip.change))
        table.add_row(
            Text.assemble((cents(tip.monthly_saving), "bold green"), "\na month"),
            Group(Text(title, "bold"), Text(evidence, "dim"), Text(change), ""),
        )
    console().print(Group(table, found.note) if found.tips else found.note)
