"""`route doctor`."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Literal

import click
from msgspec import Struct

from router.booking import open_books
from router.cli.options import common, print_json
from router.config.engines import OLLAMA, EngineSettings
from router.config.home import command
from router.decide.roster import Roster
from router.decide.status import caps_spending
from router.errors import LedgerError
from router.lineup import Lineup
from router.routing.options import Option
from router.types import Caller
lazy from router.alerts import Courier
lazy from router.engines.probe import probe

RETIRES_SOON = timedelta(days=30)
_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}


class Finding(Struct):
    subject: str
    result: Literal["ok", "note", "problem"]
    text: str


@click.command()
@click.option("--offline", is_flag=True, help="Do not ask the providers whether they take the keys.")
@click.option("--test-alert", is_flag=True, help="Send a test alert through every channel.")
@common
def doctor(offline: bool, test_alert: bool, as_json: bool) -> None:
    """Check the settings, keys, models, prices, Ollama and the ledger. Nothing is spent."""
    roster = Lineup().roster
    findings = [Finding("settings", "ok", str(roster.settings.file)), *_ledger(roster)]
    with ThreadPoolExecutor() as pool:
        checked = pool.map(lambda e: list(_engine(roster, e, offline)), roster.settings.engines.values())
        findings += [finding for each in checked for finding in each]
    findings += _lineup(roster)
    if test_alert:
        findings += _alerts(roster)
    healthy = all(finding.result != "problem" for finding in findings)
    if as_json:
        print_json({"ok": healthy, "findings": findings})
    else:
        width = max(len(finding.subject) for finding in findings)
        for finding in findings:
            result = click.style(f"{finding.result:<7}", fg=_COLOURS[finding.result])
            click.echo(f"{result}  {finding.subject:<{width}}  {finding.text}")
    click.get_current_context().exit(0 if healthy else 1)


def _ledger(roster: Roster) -> Iterator[Finding]:
    try:
        with open_books(roster.settings) as books, books.writing():
            capped = caps_spending(books.standings.of(Caller()))
    except LedgerError as error:
        yield Finding("ledger", "problem", str(error))
        return
    yield Finding(
        "ledger", "ok", "PostgreSQL" if roster.settings.ledger_url else f"in {roster.settings.home}"
    )
    if not capped:
        yield Finding("budgets", "note", "nothing caps total spending; give a hard `usd` budget")


def _engine(roster: Roster, configured: EngineSettings, offline: bool) -> Iterator[Finding]:
    name = configured.engine.name
    options = [option for option in roster.options if option.offer.engine.name == name]
    offer = options[0].offer
    if configured.takes_login:
        otherwise = f"; for other clients, {offer.engine.missing}" if offer.engine.billing == "paid" else ""
        yield Finding(name, "note", f"serves Claude Code on your subscription{otherwise}")
        return
    if offer.engine.missing:
        yield Finding(name, "note", f"not ready: {offer.engine.missing}")
        return
    listed = None
    asks = not offline and bool(offer.engine.formats) and offer.engine.provider != OLLAMA
    if asks:
        problem, listed = probe(offer)
        if problem:
            variable = (
                f"; check {configured.key_variable}" if "key" in problem and configured.key_variable else ""
            )
            yield Finding(name, "problem", problem + variable)
            return
    models = ", ".join(option.offer.bare_model for option in options)
    yield Finding(name, "ok", f"{models}{' (it answers)' if asks else ''}")
    if offer.engine.note:
        yield Finding(name, "note", offer.engine.note)
    for option in options:
        yield from _model(option, listed)


def _model(option: Option, listed: frozenset[str] | None) -> Iterator[Finding]:
    offer, name = option.offer, option.offer.engine.name
    if listed and not any(model.startswith(offer.bare_model) for model in listed):
        yield Finding(name, "note", f"it does not list {offer.bare_model}; check the model's name")
    today, last_day = datetime.now(UTC).date(), str(offer.traits.get("deprecation_date") or "9999")
    if last_day <= today.isoformat():
        yield Finding(name, "problem", f"{offer.bare_model} was retired on {last_day}; choose another model")
    elif last_day <= (today + RETIRES_SOON).isoformat():
        yield Finding(name, "note", f"{offer.bare_model} retires on {last_day}")


def _lineup(roster: Roster) -> Iterator[Finding]:
    ready = [option for option in roster.options if not option.offer.engine.missing]
    if not ready:
        yield Finding(
            "engines", "problem", f"none is ready; do one of the above, and run `{command()} doctor` again"
        )
    elif all(option.tier != "free" for option in ready):
        yield Finding("engines", "note", "no free engine is ready, so work stops when the budget is tight")


def _alerts(roster: Roster) -> list[Finding]:
    with closing(Courier(roster.settings.alerts)) as courier:
        results = courier.test()
    return [
        Finding("alerts", "problem" if problem else "ok", f"{channel}: {problem or 'sent'}")
        for channel, problem in results.items()
    ]
