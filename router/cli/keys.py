"""`route keys`."""

from typing import Any

import click
from msgspec.structs import replace

from router.booking import Books, open_books
from router.booking.keys import TeamKey, create_key, every_key, find_key, save_key, with_new_secret
from router.booking.terms import Control, control_name
from router.booking.wording import used_of_limit
from router.budget.windows import format_duration, iso
from router.cli.key_terms import term_options, with_terms
from router.cli.ledger import warn_of_left_behind
from router.cli.options import common, parse_label, print_json, refuse_inside_exec
from router.cli.terminal import console, plain_table
from router.config.budgets import KEY_BUDGET
from router.config.home import command
from router.config.settings import load_settings
from router.errors import BadRequest
from router.pricing.money import to_usd
from router.types import Labels, Secret

Json = dict[str, Any]


@click.group(invoke_without_command=True)
@common
@click.pass_context
def keys(context: click.Context, as_json: bool) -> None:
    """Give each person or program a key, with its own budget and limits."""
    if not context.invoked_subcommand:
        context.invoke(list_, as_json=as_json)


@keys.command("list")
@common
def list_(as_json: bool) -> None:
    """Show every key and its terms. Secrets are not kept, so they cannot be shown."""
    warn_of_left_behind(settings := load_settings())
    with open_books(settings) as books:
        listed = books.look(lambda: [_describe(books, key) for key in every_key(books.ledger)])
    if as_json:
        print_json([facts for facts, _ in listed])
    elif listed:
        _print_table([cells for _, cells in listed])
    else:
        click.echo(f"There are no team keys. Make one with `{command()} keys create NAME --budget 20`.")


@keys.command()
@click.argument("name", type=parse_label)
@term_options
@common
def create(name: str, as_json: bool, **typed: Any) -> None:
    """Make a key, and show it this once."""
    refuse_inside_exec()
    with open_books(load_settings()) as books:
        key = with_terms(TeamKey(name=name), typed, books.settings, _now(books))
        with books.writing():
            key, secret = create_key(books.ledger, key)
            books.audit("key", f"Key '{key.name}' is created.")
            described = _describe(books, key)
    _show(described, secret, as_json)


@keys.command()
@click.argument("name", type=parse_label)
@term_options
@click.option("--new-secret", is_flag=True, help="Replace its secret. The old one stops working.")
@common
def change(name: str, new_secret: bool, as_json: bool, **typed: Any) -> None:
    """Change a key's terms; `none` removes one. What it has spent still counts."""
    refuse_inside_exec()
    if not new_secret and all(value in (None, ()) for value in typed.values()):
        raise click.UsageError("Say what to change, such as --budget 30.")
    with open_books(load_settings()) as books, books.writing():
        ledger, secret = books.ledger, None
        key = find_key(ledger, name)
        if key.revoked_at is not None:
            raise BadRequest(f"The key {key.name!r} is revoked for good; create one with another name.")
        key = with_terms(key, typed, books.settings, ledger.now)
        save_key(ledger, key)
        if new_secret:
            key, secret = with_new_secret(ledger, key)
        if typed["budget"] and (control := ledger.state.get(control_name(KEY_BUDGET, key.name), Control)):
            ledger.state.put(control_name(KEY_BUDGET, key.name), replace(control, change=None, overrides=()))
        changed = [term for term, value in (typed | {"secret": secret}).items() if value]
        books.audit("key", f"Key '{key.name}' is changed: {', '.join(changed)}.")
        described = _describe(books, key)
    _show(described, secret, as_json)


@keys.command()
@click.argument("name", type=parse_label)
@common
def revoke(name: str, as_json: bool) -> None:
    """End a key for good, with its waiting jobs and paused requests. NAME may also be its secret."""
    with open_books(load_settings()) as books, books.writing():
        key = find_key(books.ledger, name)
        if key.revoked_at is None:
            key = replace(key, revoked_at=books.ledger.now)
            save_key(books.ledger, key)
            books.audit("key", f"Key '{key.name}' is revoked.")
        facts, _ = _describe(books, key)
    if as_json:
        print_json(facts)
    else:
        click.echo(f"Key '{key.name}' is revoked. Its calls stay in the reports.")


def _now(books: Books) -> int:
    with books.reading():
        return books.ledger.now


def _describe(books: Books, key: TeamKey) -> tuple[Json, list[str]]:
    """As JSON, and as a row of the table."""
    standing = key.budget and books.standings.one(key.budget, Labels(key=key.name))
    rate, state = key.most_requests, key.state(books.ledger.now)
    window = str(standing.window) if standing and standing.window else None
    facts: Json = {
        "name": key.name,
        "state": state,
        "created_at": iso(key.created_at),
        "expires_at": key.expires_at and iso(key.expires_at),
        "revoked_at": key.revoked_at and iso(key.revoked_at),
        "budget": standing
        and {
            "limit": None if standing.limit is None else to_usd(standing.limit),
            "used": to_usd(standing.used),
            "percent": round(standing.percent, 6),
            "window": window,
        },
        "rate": rate and {"requests": rate.requests, "per": format_duration(rate.per)},
        "engines": key.engines and sorted(key.engines),
        "labels": key.labels,
    }
    cells = [
        key.name,
        state,
        used_of_limit(standing) + (f" per {window}" if window else "") if standing else "",
        f"{rate.requests:,}/{format_duration(rate.per)}" if rate else "",
        ", ".join(facts["engines"] or ()),
        ", ".join(f"{label} {value}" for label, value in key.labels.items()),
        f"{iso(key.expires_at)[:16]}Z" if key.expires_at else "",
    ]
    return facts, cells


def _print_table(rows: list[list[str]]) -> None:
    headings = "Key", "State", "Budget", "Rate", "Engines", "Labels", "Expires"
    used = [column for column in range(len(headings)) if any(row[column] for row in rows)]
    table = plain_table(*(headings[column] for column in used))
    for row in rows:
        table.add_row(*(row[column] for column in used))
    console().print(table)


def _show(described: tuple[Json, list[str]], secret: Secret | None, as_json: bool) -> None:
    facts, cells = described
    if as_json:
        print_json(facts | {"key": str(secret)} if secret else facts)
        return
    _print_table([cells])
    if secret:
        click.echo(f"\n{secret}\n\nCopy it now: only its hash is kept.")
