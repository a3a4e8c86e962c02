"""`route export`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

import click

from router.booking import open_books
from router.cli.import_ import finish_stopped_imports
from router.cli.options import common, labelled
from router.cli.periods import period_of, with_period
from router.config.budgets import local_zone
from router.config.settings import load_settings
from router.errors import RouterError
from router.reports.export import calls_in, write_csv, write_json_lines
from router.reports.filters import last_days
from router.types import Labels


@click.command()
@with_period
@click.option(
    "--format",
    "form",
    type=click.Choice(("jsonl", "json", "csv"), case_sensitive=False),
    help="JSON Lines, unless this or the name of the output file says CSV.",
)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
@labelled("session", "project", "wave", "agent", "key")
@common
def export(
    days: int | None,
    since: str | None,
    until: str | None,
    form: str | None,
    output: Path | None,
    labels: Labels,
    as_json: bool,
) -> None:
    """Write the calls, oldest first: all, or those of the last DAYS days. `import` reads them back."""
    named_csv = output is not None and output.suffix.lower() == ".csv" and not as_json
    write = write_csv if form == "csv" or (form is None and named_csv) else write_json_lines
    zone = local_zone()
    with open_books(load_settings()) as books:
        finish_stopped_imports(books)
        ledger = books.ledger
        try:
            with books.reading():
                period = last_days(days, period_of(days, since, until, ledger.now, zone), ledger.now, zone)
                with _opened(output) as file:
                    write(calls_in(ledger, labels, period), file)
                    file.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise RouterError(
                f"{output or 'The output'} cannot be written ({error.strerror}); check the path and the disk."
            ) from None


@contextmanager
def _opened(output: Path | None) -> Iterator[TextIO]:
    """A file is replaced only by a whole export."""
    if output is None or str(output) == "-":
        if isinstance(sys.stdout, TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        yield sys.stdout
    elif output.exists() and not output.is_file():
        with output.open("w", encoding="utf-8", newline="") as file:
            yield file
    else:
        with TemporaryDirectory(dir=output.resolve().parent) as folder:
            draft = Path(folder, "export")
            with draft.open("w", encoding="utf-8", newline="") as file:
                yield file
            draft.replace(output.resolve())
