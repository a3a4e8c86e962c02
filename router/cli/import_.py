"""`route import`."""

import io
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import tzinfo
from functools import partial
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any

import click

from router.booking import Books, open_books
from router.budget.windows import iso, to_datetime
from router.cli.options import common, print_json
from router.config.budgets import local_zone, parse_zone
from router.config.settings import load_settings
from router.errors import BadRequest, LedgerError
from router.pricing.money import format_usd, to_usd
from router.reports.cells import DateOrder
from router.types import Billing, Call
lazy from router.agents.transcripts import transcript_calls
lazy from router.reports.importing import Import, Imported, finish_imports
lazy from router.reports.logs import LogReader
lazy from router.reports.records import Records
lazy from router.reports.staging import staged

PROGRESS_SECONDS = 2.0
_OPENING = 64 * 1024


@click.command("import")
@click.argument("path", type=click.Path(exists=True, allow_dash=True, path_type=Path))
@click.option("--timezone", "zone", type=parse_zone, metavar="ZONE", help="The zone of times that name none.")
@click.option(
    "--dates",
    type=click.Choice(("dmy", "mdy"), case_sensitive=False),
    help="Whether 01/02/2027 has the day or the month first.",
)
@click.option(
    "--billing",
    type=click.Choice(("paid", "subscription"), case_sensitive=False),
    help="For Claude Code's transcripts that do not say.",
)
@common
def import_(
    path: Path, zone: tzinfo | None, dates: DateOrder | None, billing: Billing | None, as_json: bool
) -> None:
    """Add calls made elsewhere: an export, a usage log, or Claude Code's transcripts (~/.claude/projects).

    A file may be JSON Lines or CSV, and - is standard input. Importing twice adds nothing twice.
    """
    settings, progress = load_settings(), _Progress()
    with open_books(settings) as books, ExitStack() as stack:
        finish_stopped_imports(books)
        with books.reading():
            now = books.ledger.now
        file = None if path.is_dir() else stack.enter_context(_opened(path))
        transcripts = file is None or _is_transcript(file.peek(_OPENING), path)
        if file is None or transcripts:
            calls = transcript_calls(path, settings, billing=billing, progress=progress.read_bytes)
        else:
            records = Records(file, "Standard input" if str(path) == "-" else str(path))
            calls = LogReader(settings, now, zone, dates).calls(records)
        waiting = stack.enter_context(staged(progress.reading(calls), now))
        if file is None and not waiting.count:
            raise BadRequest(
                f"No transcript of Claude Code's in {path} has a call; for a log or an export, name its file."
            )
        stack.callback(progress.clear)
        storing = partial(progress.part, "Storing", waiting.count)
        work = Import.hand_over(books, waiting, by_reply=transcripts, progress=storing)
        with _uninterrupted():
            work.commit()
            try:
                result = work.book(partial(progress.part, "Booking", work.size))
            except LedgerError as error:
                raise LedgerError(
                    f"{error} The whole file is stored, and the next import or report books the rest."
                ) from None
    _show(result, waiting.count - result.added, path, as_json)


def finish_stopped_imports(books: Books) -> None:
    finish_imports(books, lambda: click.echo("Finishing an import that was stopped.", err=True))


def _opened(path: Path) -> io.BufferedReader[Any]:
    try:
        return io.BufferedReader(sys.stdin.buffer if str(path) == "-" else io.FileIO(path), _OPENING)
    except OSError as error:
        raise BadRequest(f"{path} cannot be read ({error.strerror}); check the path.") from None


def _is_transcript(opening: bytes, path: Path) -> bool:
    marks = (b'"sessionId"', b'"leafUuid"', b'"messageId"')
    claude = b'"type"' in opening and any(mark in opening for mark in marks)
    return path.is_file() and (b'"parentUuid"' in opening or (claude and b'"engine"' not in opening))


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Once the first call is added, stopping would leave the rest to the next command."""
    if current_thread() is not main_thread():
        yield
        return

    def carry_on(*_: object) -> None:
        click.echo("\nFinishing, so as not to leave half.", err=True)

    before = {number: signal.signal(number, carry_on) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _Progress:
    """On standard error, and only once the work has proved long."""

    def __init__(self) -> None:
        self._bytes = 0
        self._due = time.monotonic() + PROGRESS_SECONDS
        self._in_place = sys.stderr.isatty()

    def read_bytes(self, count: int) -> None:
        self._bytes += count
        self._say(f"Read {self._bytes // 10**6:,} MB")

    def reading(self, calls: Iterable[Call]) -> Iterator[Call]:
        try:
            for count, call in enumerate(calls):
                if count and count % 1000 == 0:
                    self._say(f"Checked {count:,} calls")
                yield call
        finally:
            self.clear()

    def part(self, doing: str, total: int, done: int) -> None:
        self._say(f"{doing} {done:,} of {total:,} calls ({100 * done // total}%)")

    def clear(self) -> None:
        if self._in_place:
            click.echo("\r\033[K", nl=False, err=True)

    def _say(self, text: str) -> None:
        if time.monotonic() >= self._due:
            self.clear()
            click.echo(text, nl=not self._in_place, err=True)
            self._due = time.monotonic() + PROGRESS_SECONDS / (10 if self._in_place else 1)


def _show(result: Imported, skipped: int, path: Path, as_json: bool) -> None:
    if as_json:
        print_json(
            {
                "imported": result.added,
                "skipped": skipped,
                "cost_usd": to_usd(result.cost),
                "list_cost_usd": to_usd(result.list_cost),
                "first_call": result.first and iso(result.first),
                "last_call": result.last and iso(result.last),
            }
        )
        return
    if result.first and result.last:
        days = dict.fromkeys(
            f"{to_datetime(at).astimezone(local_zone()):%Y-%m-%d}" for at in (result.first, result.last)
        )
        listed = (
            f" ({format_usd(result.list_cost)} at list price)"
            if format_usd(result.list_cost) != format_usd(result.cost)
            else ""
        )
        calls = f"{result.added:,} call{'s' * (result.added != 1)}"
        click.echo(f"Imported {calls} from {' to '.join(days)}, costing {format_usd(result.cost)}{listed}.")
    if skipped:
        click.echo(f"Skipped {skipped:,} that the ledger had already.")
    elif not result.added:
        click.echo(f"There are no calls in {path}.")
