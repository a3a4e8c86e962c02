"""`route report`."""

import sys
from io import TextIOWrapper

import click
from msgspec.structs import replace

from router.booking import open_books
from router.cli.import_ import finish_stopped_imports
from router.cli.ledger import warn_of_left_behind
from router.cli.options import common, labelled, print_json
from router.cli.periods import period_of, with_period
from router.config.budgets import local_zone
from router.config.document import one_of
from router.config.settings import load_settings
from router.decide.status import status_json, status_of
from router.reports.totals import DIMENSIONS, TIMES, Dimension
from router.types import Caller, Labels
lazy from router.cli.report_texts import markdown, write_csv
lazy from router.cli.report_views import show_report
lazy from router.reports.queries import select
lazy from router.reports.report import report_json, report_of
lazy from router.reports.session import full_id, session_json, session_of

USUAL_DAYS = 7
TABLE_ROWS, MOST_ROWS = 20, 1000


def _dimension(text: str) -> Dimension:
    word = text.strip().lower().replace("-", "_")
    spellings = {"task_type": "task", "session_id": "session", "daily": "day", "date": "day"}
    return one_of(DIMENSIONS)(spellings.get(word, word.removesuffix("s").removesuffix("ly")))


@click.command()
@with_period
@click.option(
    "--by", type=_dimension, metavar="WHAT", help=f"One of: {', '.join(DIMENSIONS)}.  [default: engine]"
)
@click.option(
    "--top",
    type=click.IntRange(0),
    metavar="N",
    help=f"List the N dearest, and sum the rest; 0 lists all.  "
    f"[default: {TABLE_ROWS}, or {MOST_ROWS} in CSV and JSON]",
)
@click.option("--against", metavar="MODEL", help="Measure routing's saving against this model's list price.")
@click.option(
    "--format",
    "form",
    type=click.Choice(("table", "markdown", "md", "csv", "json"), case_sensitive=False),
    default="table",
)
@labelled("session", "project", "wave", "agent", "key")
@common
def report(
    days: int | None,
    since: str | None,
    until: str | None,
    by: Dimension | None,
    top: int | None,
    against: str | None,
    form: str,
    labels: Labels,
    as_json: bool,
) -> None:
    """Show where the money went in the last DAYS local days (7 if not given).

    With --session it shows that whole session, by agent and wave. The start of its id is enough.
    """
    form, settings, zone = "json" if as_json else form, load_settings(), local_zone()
    if top is None:
        top = 0 if by in TIMES else MOST_ROWS if form in ("csv", "json") else TABLE_ROWS
    warn_of_left_behind(settings)
    with open_books(settings) as books:
        finish_stopped_imports(books)
        with books.reading():
            start, end = period_of(days, since, until, books.ledger.now, zone)
        if labels.session:
            labels = replace(labels, session=full_id(books.ledger, labels.session))
        elif not since:
            days = days or USUAL_DAYS
        with select(books.ledger, labels, days=days, since=start, until=end, zone=zone) as calls:
            by = by or ("agent" if labels.session else "engine")
            result = report_of(calls, settings, by, limit=top or None, against=against)
            session = session_of(calls, top or None)
        status = books.look(lambda: status_of(books, Caller(labels=labels))) if session else None
    if status:
        own = [each for each in status.budgets if each.standing.budget.per == "session"]
        status = status._replace(budgets=own)

    if isinstance(sys.stdout, TextIOWrapper) and form != "table":
        sys.stdout.reconfigure(encoding="utf-8")
    if form == "json":
        more = {}
        if session and status:
            more["session"] = {**session_json(session), "budgets": status_json(status)["budgets"]}
        print_json({**report_json(result), **more})
    elif form == "csv":
        write_csv(result)
    elif form == "table":
        show_report(result, labels, session, status)
    else:
        click.echo("\n".join(markdown(result, labels, session, status)))
