"""What the budget commands show."""

import os

import click
from msgspec.structs import replace
from rich.table import Table

from router.booking import Books, controls, open_books
from router.budget.windows import iso, to_datetime
from router.cli.options import print_json
from router.cli.terminal import bar, console, plain_table
from router.config.home import command
from router.config.settings import load_settings
from router.decide.status import status_json, status_of
from router.pricing.money import format_usd, to_usd
from router.store.events import Entry
from router.types import DAY, Caller, Labels
lazy from router.cli.status import budgets_view
lazy from router.reports.queries import select
lazy from router.reports.report import groups_json
lazy from router.reports.totals import Breakdown, totals_json


def show_overview(labels: Labels, as_json: bool) -> None:
    """The current session is the one named, else this run's, else that of the latest call to have one."""
    with open_books(load_settings()) as books:
        with books.reading():
            since = books.ledger.now - DAY
        with select(books.ledger, labels, since=since) as calls:
            day = calls.by("engine")
            latest = next((call.session for call in calls.recent(100) if call.session), None)
        labels = replace(labels, session=labels.session or os.environ.get("ROUTER_SESSION") or latest)
        status = books.look(lambda: status_of(books, Caller(labels=labels)))
        agents = None
        if labels.session:
            with select(books.ledger, labels) as calls:
                agents = calls.by("agent", limit=10)
    if as_json:
        session = agents and {
            "id": labels.session,
            **totals_json(agents.total),
            "agents": groups_json(agents),
        }
        last_day = {**totals_json(day.total), "engines": groups_json(day)}
        print_json({**status_json(status), "session": session, "last_24h": last_day})
        return
    screen = console()
    screen.print(f"Mode: {status.steering.mode}", "", budgets_view(status), sep="\n")
    if agents:
        screen.print("", _spending(f"Session {labels.session}", agents, "no agent"), sep="\n")
    screen.print("", _spending("Last 24 hours", day, ""), sep="\n")


def _spending(title: str, breakdown: Breakdown, unnamed: str) -> Table:
    table = plain_table(title, ">Calls", ">Cost")
    rows = [(group.name or unnamed, group.totals) for group in breakdown.groups]
    if breakdown.others:
        rows.append((f"{breakdown.others:,} others", breakdown.rest))
    for name, totals in (*rows, ("Total", breakdown.total)):
        style = "bold" if totals is breakdown.total and name == "Total" else None
        table.add_row(name, f"{totals.calls:,}", format_usd(totals.cost), style=style)
    return table


def show_waves(books: Books, as_json: bool) -> None:
    with books.reading():
        plan = controls.wave_plan(books)
        pool = books.standings.wave_pool(plan) if plan else None
        started = [books.standings.wave_share(plan, wave) for wave in plan.shares] if plan else []
    if plan is None or pool is None:
        if as_json:
            print_json(None)
        else:
            click.echo(f"There is no wave plan. `{command()} budget waves 20 4` shares $20 over four waves.")
        return
    limit = plan.pool if pool.limit is None else pool.limit
    next_share = plan.next_share(limit - pool.used)
    if as_json:
        waves = [{"wave": w.label, "share": to_usd(w.budget.limit), "used": to_usd(w.used)} for w in started]
        totals = {"pool": to_usd(limit), "used": to_usd(pool.used), "next_share": to_usd(next_share)}
        print_json({**totals, "count": plan.count, "waves": waves})
        return
    table = plain_table("Wave", ">Share", ">Used", "", "")
    for wave in started:
        state = "over its share" if wave.left < 0 else "running" if wave.label == plan.current else "finished"
        table.add_row(
            wave.label, format_usd(wave.budget.limit), format_usd(wave.used), bar(wave.percent), state
        )
    table.add_row("Pool", format_usd(limit), format_usd(pool.used), bar(pool.percent), style="bold")
    console().print(table)
    click.echo(f"{len(started)} of {plan.count} waves have started. The next gets {format_usd(next_share)}.")


def show_log(entries: list[Entry], as_json: bool) -> None:
    if as_json:
        print_json(
            [
                {
                    "timestamp": iso(e.at),
                    "event": e.kind,
                    "level": e.level,
                    "budget": e.budget,
                    "text": e.text,
                }
                for e in entries
            ]
        )
        return
    for entry in entries:
        click.echo(f"{to_datetime(entry.at).astimezone():%Y-%m-%d %H:%M:%S}  {entry.kind:<11}  {entry.text}")
    if not entries:
        click.echo("Nothing is logged yet.")
