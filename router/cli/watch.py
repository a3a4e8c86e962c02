"""`route status --watch`: the dashboard in a terminal."""

import time
from collections.abc import Callable, Iterator
from datetime import tzinfo
from itertools import groupby

import click
import msgspec
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from router.booking import Books, health
from router.booking.wording import percent_text, used_of_limit
from router.budget.windows import roughly, to_datetime
from router.cli.report_texts import printable, spark
from router.cli.report_views import compact
from router.cli.status import budget_name, forecast_notes, headline
from router.cli.terminal import bar, console, plain_table
from router.config.settings import load_settings
from router.decide.status import Status, status_json, status_of
from router.errors import RouterError
from router.pricing.money import format_usd
from router.reports.queries import Slices, recent_calls, select
from router.types import DAY, HOUR, MINUTE, Call, Caller, Labels, Micros

SECONDS = 1.0
MOST_ENGINES = 6


def watch(books: Books, labels: Labels, *, as_json: bool) -> None:
    """Until Ctrl-C. Into a pipe, it writes each state that differs from the last."""
    screen = console()

    def frame() -> RenderableType:
        try:
            _follow_settings(books)
            return dashboard(books, labels, screen.height)
        except RouterError as error:
            return Text(f"{error}\nTrying again each second.", "red")

    def as_text() -> str:
        with screen.capture() as captured:
            screen.print(frame())
        return captured.get()

    def as_line() -> str:
        _follow_settings(books)
        return msgspec.json.encode(status_json(_status(books, labels))).decode()

    try:
        if as_json or not screen.is_terminal:
            for text, _ in groupby(_each_second(as_line if as_json else as_text)):
                click.echo(text)
        with Live(console=screen, screen=True, auto_refresh=False) as live:
            while True:
                live.update(frame(), refresh=True)
                time.sleep(SECONDS)
    except KeyboardInterrupt:
        pass


def _each_second(look: Callable[[], str]) -> Iterator[str]:
    while True:
        yield look()
        time.sleep(SECONDS)


def _follow_settings(books: Books) -> None:
    if (settings := load_settings()) != books.settings:
        books.use(settings)


def _status(books: Books, labels: Labels) -> Status:
    return books.look(lambda: status_of(books, Caller(labels=labels)))


def dashboard(books: Books, labels: Labels, height: int) -> RenderableType:
    """Recent calls take whatever lines the rest leaves."""
    status, ledger = _status(books, labels), books.ledger
    with select(ledger, labels, since=status.now - DAY + 1, until=status.now + 1) as calls:
        day, zone = calls.by("engine", limit=MOST_ENGINES), calls.zone
        hours, (costs, counts) = calls.sums(("engine", Slices(calls.period.since, HOUR)), ("cost", "calls"))
        latest = recent_calls(ledger, height, labels)
        alerts = ledger.events.latest(2, alerts=True, key=labels.key)
        resting = {name: rest for name, rest in health.rests(ledger).items() if rest.until > calls.now}
        in_flight = len(list(ledger.holds.leases()))
    with select(ledger, labels, since=status.now - 10 * MINUTE) as calls:
        pace = calls.total().cost * 6

    hourly = {name: cost for name, cost, count in zip(hours, costs.tolist(), counts, strict=True) if count}
    engines = _lines("Last 24 hours", ">Calls", ">Tokens", ">Cost", "By hour")
    for (name,), totals in day.groups:
        line = spark([hourly.get((name, hour)) for hour in range(24)], max(hourly.values(), default=0))
        tokens = compact(totals.prompt_tokens + totals.output_tokens)
        engines.add_row(
            printable(str(name)), f"{totals.calls:,}", tokens, format_usd(totals.cost), Text(line, "cyan")
        )

    facts = f"{format_usd(day.total.cost)} in 24 hours, {format_usd(pace)} an hour now, {in_flight} in flight"
    warnings = [
        *(
            f"{name} rests for {roughly(rest.until - status.now)}: {rest.why}"
            for name, rest in resting.items()
        ),
        *(f"{_clock(alert.at, zone)} {alert.text}" for alert in alerts if alert.at > status.now - DAY),
    ]
    top: list[RenderableType] = [
        headline(status).append(f"   {_clock(status.now, zone)[:5]}, Ctrl-C to leave", "dim"),
        Text(facts),
        *(Text(printable(warning), "yellow", no_wrap=True, overflow="ellipsis") for warning in warnings[:4]),
        "",
        _budgets(status),
        *(("", engines) if day.groups else ()),
        "",
    ]
    room = height - len(console().render_lines(Group(*top))) - 1
    return Group(*top, _calls(latest[: max(0, room)], status.now, zone) if latest else "No calls yet.")


def _lines(*headings: str) -> Table:
    """A table whose rows never take a second line."""
    table = plain_table(*headings)
    for column in table.columns:
        column.no_wrap, column.overflow = True, "ellipsis"
    return table


def _clock(at: Micros, zone: tzinfo) -> str:
    return f"{to_datetime(at).astimezone(zone):%H:%M:%S}"


def _budgets(status: Status) -> Table:
    table = plain_table("", "", ">", "")
    for outlook in status.budgets:
        standing = outlook.standing
        forecast = [Text(note, "dim") for note in forecast_notes(outlook, status.now)]
        detail = Group(Text(used_of_limit(standing)), *forecast[-1:])
        table.add_row(
            printable(budget_name(standing)), bar(standing.percent), percent_text(standing.percent), detail
        )
    return table


def _calls(calls: list[Call], now: Micros, zone: tzinfo) -> Table:
    table = _lines("Recent", "Engine", "Model", ">In", ">Out", ">Cost", "For")
    table.expand, table.columns[-1].ratio = True, 1
    table.columns[1].max_width, table.columns[2].max_width = 10, 21
    for call in calls:
        usual = call.outcome in ("ok", "recorded", "imported")
        about = [*[call.outcome] * (not usual), call.agent or call.task_type, call.project]
        table.add_row(
            _clock(call.at, zone)
            if call.at > now - DAY
            else f"{to_datetime(call.at).astimezone(zone):%b %d}",
            printable(call.engine),
            printable(call.model.rpartition("/")[2]),
            compact(call.input_tokens + call.cache_read_tokens + call.cache_create_tokens),
            compact(call.output_tokens),
            f"{'~' * call.estimated}{format_usd(call.cost)}",
            printable(", ".join(filter(None, about))),
            style=None if usual or call.outcome == "cached" else "red",
        )
    return table
