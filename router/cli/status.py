"""`route status`."""

from collections.abc import Iterator

import click
lazy from rich.console import Group, RenderableType
lazy from rich.text import Text

from router.booking import open_books
from router.booking.wording import fullness, percent_text, used_of_limit
from router.budget.limits import Standing
from router.budget.windows import roughly
from router.cli.options import common, labelled, print_json
from router.config.budgets import format_amount
from router.config.settings import load_settings
from router.decide.status import Outlook, Status, status_json, status_of
from router.pricing.money import format_usd
from router.types import Caller, Labels, Micros
lazy from router.cli.import_ import finish_stopped_imports
lazy from router.cli.terminal import bar, console, plain_table
lazy from router.cli.watch import watch as keep_watching

_SOURCES = {
    "file": "from the settings file",
    "set": "from `budget set`",
    "environment": "from the environment",
    "header": "this session's own cap",
    "key": "this key's own budget",
    "waves": "from the wave plan",
    "provider": "reported by the provider",
}


@click.command()
@click.option("--watch", is_flag=True, help="A live dashboard, with spend by the hour and the latest calls.")
@labelled("session", "project", "wave", "agent", "key")
@common
def status(watch: bool, labels: Labels, as_json: bool) -> None:
    """Show the mode, the budgets that apply to the labels given, and the last 7 days' cost."""
    with open_books(load_settings()) as books:
        with books.reading():
            importing = books.ledger.calls.any_importing()
        if importing:
            finish_stopped_imports(books)
        if watch:
            keep_watching(books, labels, as_json=as_json)
            return
        current = books.look(lambda: status_of(books, Caller(labels=labels)))
    if as_json:
        print_json(status_json(current))
    else:
        console().print(status_view(current))


def headline(status: Status) -> Text:
    paused = "  PAUSED" if status.paused_by else ""
    return Text.assemble("Mode: ", (status.steering.mode, "bold"), (paused, "bold red"))


def budget_name(standing: Standing) -> str:
    return standing.budget.name + (f" ({standing.label or 'no label'})" if standing.budget.per else "")


def status_view(status: Status) -> RenderableType:
    costs = plain_table("Last 7 days", ">")
    for name, cost in status.cost_7day.items():
        costs.add_row(
            name.replace("total", "Total"), format_usd(cost), style="bold" if name == "total" else None
        )
    paused = status.paused_by
    reason = f"{fullness(paused)}, so the work is paused." if paused else status.reason
    return Group(headline(status), Text(reason), "", budgets_view(status), "", costs)


def budgets_view(status: Status) -> RenderableType:
    table = plain_table("", "", ">", "")
    for outlook in status.budgets:
        standing = outlook.standing
        detail = Group(Text(used_of_limit(standing)), *(Text(n, "dim") for n in _notes(outlook, status.now)))
        table.add_row(budget_name(standing), bar(standing.percent), percent_text(standing.percent), detail)
    return table if status.budgets else Text("There are no budgets.")


def _notes(outlook: Outlook, now: Micros) -> Iterator[str]:
    standing, budget = outlook.standing, outlook.standing.budget

    def amount(number: int) -> str:
        return format_amount(budget.measure, number)

    span = f"per {standing.window}" if standing.window else "until reset"
    kind = "" if budget.hard and budget.steer else "pauses, " if budget.hard else "soft, "
    yield (
        _SOURCES[standing.source]
        if standing.source == "provider"
        else f"{span}, {kind}{_SOURCES[standing.source]}"
    )
    if standing.limit is not None and standing.used and standing.source != "provider":
        yield f"{amount(max(0, standing.left))} remaining"
    if standing.extra:
        yield f"with an override of {amount(standing.extra)}"
    if standing.held:
        yield f"{amount(standing.held)} held by calls in flight"
    if outlook.estimated:
        yield f"{amount(outlook.estimated)} of it is estimated"
    yield from forecast_notes(outlook, now)


def forecast_notes(outlook: Outlook, now: Micros) -> Iterator[str]:
    if outlook.next_mode_at:
        yield f"{outlook.next_mode} in {roughly(outlook.next_mode_at - now)} at this rate"
    if outlook.limit_at:
        yield f"the limit in {roughly(outlook.limit_at - now)} at this rate"
    if outlook.frees_at:
        yield f"frees up in {roughly(outlook.frees_at - now)}"
