"""`route budget` and `route mode`."""

import re
import sys
from collections.abc import Callable
from typing import Any

import click

from router.booking import Books, controls, open_books
from router.booking.controls import Target
from router.booking.wording import fullness
from router.cli.options import common, labelled, print_json, refuse_inside_exec
from router.config.budgets import amount_parser
from router.config.document import one_of
from router.config.settings import load_settings
from router.decide.status import status_json, status_of
from router.errors import BadRequest
from router.pricing.money import parse_usd
from router.store.calls import call_json
from router.types import LABELS, MODES, Caller, Labels
lazy from router.cli.budget_views import show_log, show_overview, show_waves

_TAKES_AMOUNTS = {"ignore_unknown_options": True}
"""So that -5 is refused as an amount, not as an option."""


@click.group(invoke_without_command=True)
@labelled(*LABELS)
@common
def budget(labels: Labels, as_json: bool) -> None:
    """Show the budgets, or change one. A running proxy obeys at once."""
    if click.get_current_context().invoked_subcommand is None:
        show_overview(labels, as_json)
    elif labels != Labels():
        raise click.UsageError("Put the label after the subcommand.")


def _targeted(function: Callable[..., Any]) -> Callable[..., Any]:
    name = click.option("--name", metavar="BUDGET", help="The budget to change, if not `spend`.")
    return name(labelled(*LABELS)(common(function)))


def _change(name: str | None, labels: Labels, as_json: bool, how: Callable[[Books, Target], str]) -> None:
    with open_books(load_settings()) as books, books.writing():
        target = controls.find(books, name, labels)
        text = how(books, target)
        standing = books.standings.one(target.budget, labels)
        status = status_of(books, Caller(labels=labels))
    if as_json:
        print_json({**status_json(status), "change": text})
    else:
        click.echo(text)
        if target.stated_here and standing.limit is not None:
            click.echo(f"{fullness(standing)}. Mode: {status.steering.mode}")


def _amount(target: Target, text: str) -> int:
    try:
        return amount_parser(target.budget.measure)(text)
    except ValueError as error:
        unit = target.budget.measure.replace("usd", "dollars").replace("_", " ")
        raise BadRequest(f"AMOUNT: {error}. {target.title} counts {unit}.") from None


@budget.command("set", context_settings=_TAKES_AMOUNTS)
@click.argument("amount")
@_targeted
def set_limit(amount: str, name: str | None, labels: Labels, as_json: bool) -> None:
    """Set the limit, until the settings file gives it another."""

    def change(books: Books, target: Target) -> str:
        limit, before = _amount(target, amount), books.standings.one(target.budget, labels).limit
        # Where the present limit is not one known number, a change cannot be shown to tighten.
        unknown = not target.stated_here or (target.budget.per and not target.label)
        if unknown or (before is not None and limit > before):
            refuse_inside_exec()
        return controls.set_limit(books, target, limit)

    _change(name, labels, as_json, change)
    if re.fullmatch(r"0+|\.\d+", amount):
        click.echo("If you typed a $, the shell took it and the next digit; leave the $ out.", err=True)


@budget.command()
@_targeted
def reset(name: str | None, labels: Labels, as_json: bool) -> None:
    """Count from zero again. The limit and all history are kept."""
    refuse_inside_exec()
    _change(name, labels, as_json, controls.reset)


@budget.command()
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@_targeted
def unlimited(yes: bool, name: str | None, labels: Labels, as_json: bool) -> None:
    """Lift the limit, until `set` gives it one again."""
    refuse_inside_exec()
    if not yes:
        question = "With no limit, an agent can spend any amount. Go on?"
        try:
            agreed = click.confirm(question, err=True)
        except click.Abort:
            agreed = False
        if not agreed:
            hint = "" if sys.stdin.isatty() else " Add --yes to lift it without being asked."
            raise click.ClickException(f"The limit stays.{hint}")
    _change(name, labels, as_json, lambda books, target: controls.set_limit(books, target, None))


@budget.command(context_settings=_TAKES_AMOUNTS)
@click.argument("amount")
@_targeted
def override(amount: str, name: str | None, labels: Labels, as_json: bool) -> None:
    """Allow AMOUNT more, for one window."""
    refuse_inside_exec()
    _change(
        name, labels, as_json, lambda books, target: controls.override(books, target, _amount(target, amount))
    )


@budget.command(context_settings=_TAKES_AMOUNTS)
@click.argument("call")
@click.argument("amount", type=parse_usd)
@common
def correct(call: str, amount: int, as_json: bool) -> None:
    """Put right the cost of a mistyped record or an estimated call."""
    refuse_inside_exec()
    with open_books(load_settings()) as books, books.writing():
        corrected, text = controls.correct(books, call, amount)
    if as_json:
        print_json(call_json(corrected))
    else:
        click.echo(text)


@budget.command()
@click.argument("pool", required=False, type=parse_usd)
@click.argument("count", required=False, type=click.IntRange(1, 1000))
@click.option("--end", is_flag=True, help="End the plan.")
@common
def waves(pool: int | None, count: int | None, end: bool, as_json: bool) -> None:
    """Share POOL dollars over COUNT waves, or show the plan."""
    if (pool is None) != (count is None) or (end and pool is not None):
        raise click.UsageError(
            "Give both the pool and the number of waves, as in `waves 20 4`, or --end alone."
        )
    with open_books(load_settings()) as books:
        if end or count:
            with books.writing():
                if controls.wave_plan(books):
                    refuse_inside_exec()
                text = controls.plan_waves(books, pool or 0, count) if count else controls.end_waves(books)
            if not as_json:
                click.echo(text)
                return
        show_waves(books, as_json)


@budget.command()
@click.option(
    "--limit", default=50, show_default=True, type=click.IntRange(1), help="How many of the latest."
)
@click.option("--alerts", is_flag=True, help="List the alerts instead.")
@common
def log(limit: int, alerts: bool, as_json: bool) -> None:
    """List every change, override and pause."""
    with open_books(load_settings()) as books, books.reading():
        entries = books.ledger.events.latest(limit, alerts=alerts)
    show_log(entries, as_json)


@click.command()
@click.argument("name", required=False, type=one_of((*MODES, "auto")), metavar="[NAME | auto]")
@common
def mode(name: str | None, as_json: bool) -> None:
    """Show the mode, or hold it at least as tight as NAME.

    The modes are quality_first, balanced, free_first and free_only. `auto` lets the budgets decide.
    """
    with open_books(load_settings()) as books:
        if name:
            floor = next((known for known in MODES if known == name), MODES[0])
            with books.writing():
                if MODES.index(floor) < MODES.index(books.standings.mode_floor()):
                    refuse_inside_exec()
                controls.hold_mode(books, floor)
        status, floor = books.look(lambda: (status_of(books, Caller()), books.standings.mode_floor()))
    if as_json:
        held = None if floor == MODES[0] else floor
        print_json({**status_json(status), "mode": status.steering.mode, "held_at": held})
    else:
        click.echo(f"{status.steering.mode}\n{status.reason}")
