"""`route ledger`."""

from contextlib import closing, suppress
from pathlib import Path

import click

from router.booking import Books, open_books
from router.booking.keys import BY_DIGEST, BY_NAME, every_key
from router.booking.owners import is_dead
from router.cli.options import common, print_json, refuse_inside_exec
from router.config.home import command
from router.config.settings import Settings, load_settings
from router.errors import BadRequest, LedgerError, NotFound, RouterError
from router.store.database import Row
from router.store.ledger import FILE_NAME, Ledger, open_ledger
from router.store.sqlite import SQLite, is_ledger
from router.store.transfer import back_up, copy, count_rows, drop_derived, retire


@click.group(invoke_without_command=True)
@common
@click.pass_context
def ledger(context: click.Context, as_json: bool) -> None:
    """Show where the ledger is; move, back up or check it."""
    if context.invoked_subcommand:
        return
    settings = load_settings()
    with open_books(settings) as books, books.reading():
        database = books.ledger.database
        calls, holds = count_rows(database, "calls"), count_rows(database, "holds")
    if as_json:
        print_json({"ledger": database.name, "calls": calls, "holds": holds})
    else:
        click.echo(f"{database.name}\nCalls: {calls:,} booked, {holds:,} in flight.")
    warn_of_left_behind(settings)


@ledger.command()
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--merge",
    is_flag=True,
    help="Add to a ledger that is in use. It gains the calls, keys and jobs, and keeps its own limits.",
)
@common
def move(file: Path | None, merge: bool, as_json: bool) -> None:
    """Carry a SQLite ledger into the ledger that the settings name, all or nothing.

    Without FILE it is this machine's own, which is then closed to further use. FILE is a backup to restore.
    """
    refuse_inside_exec()
    settings = load_settings()
    own = settings.home / FILE_NAME
    named, file = file is not None, file or own
    is_own = file.resolve() == own.resolve()
    if is_own and not settings.ledger_url:
        raise BadRequest(f"Say where to: write `ledger: postgresql://user@host/db` in {settings.file}.")
    if not is_ledger(file):
        raise NotFound(f"There is no ledger in {file}; name a ledger's file or a backup.")
    source = Ledger(SQLite(file), heeds_moves=not named)
    with closing(source), source.transaction(write=is_own):
        if is_own:
            _refuse_calls_in_flight(source)
        with open_books(settings) as books, books.writing():
            gained = _carry(source, books, merge=merge)
        target = books.ledger.database.name
        if is_own:
            retire(source, target)
    if as_json:
        print_json({"from": str(file), "ledger": target, "rows": gained})
    else:
        rest = "keys and jobs" if merge else "limits, resets, keys and jobs"
        click.echo(f"Carried {gained['calls']:,} call(s), with the {rest}, from {file} to {target}.")


def _refuse_calls_in_flight(source: Ledger) -> None:
    leases = source.holds.leases()
    if live := sum(lease.expires_at > source.now and not is_dead(lease.owner) for lease in leases):
        raise RouterError(f"{live} call(s) are in flight; stop the proxy, and run this again.")


def _carry(source: Ledger, books: Books, *, merge: bool) -> dict[str, int]:
    target = books.ledger
    if not merge and (count_rows(target.database, "calls") or count_rows(target.database, "state")):
        raise BadRequest(
            f"The ledger {target.database.name} is in use already. Pass --merge to add the calls, keys and "
            "jobs to it; it then keeps its own limits and resets."
        )
    theirs = {key.name.casefold(): key for key in every_key(target)}
    for key in every_key(source):
        if theirs.get(key.name.casefold(), key).created_at != key.created_at:
            raise BadRequest(
                f"Each ledger has a key of its own named {key.name!r}, so they cannot be merged. "
                f"Carry the calls alone with `{command()} export` and `{command()} import`."
            )
    new_keys = [key for key in every_key(source) if key.name.casefold() not in theirs]
    key_names = {name for key in new_keys for name in (BY_NAME + key.name, BY_DIGEST + key.digest)}

    def is_merged(table: str, row: Row) -> bool:
        return table != "state" or row[0] in key_names

    gained = copy(source.database, target, is_merged if merge else None)
    books.audit("move", f"{gained['calls']:,} call(s) were carried over from {source.database.name}.")
    return gained


@ledger.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@common
def backup(file: Path, as_json: bool) -> None:
    """Copy the ledger, of either kind, to a new SQLite file. The proxy can go on running."""
    if file.exists():
        raise BadRequest(f"{file} exists already; choose a new name.")
    with closing(open_ledger(load_settings())) as source:
        gained = back_up(source, file)
    if as_json:
        print_json({"file": str(file), "rows": gained})
    else:
        click.echo(f"Saved {gained['calls']:,} call(s), with the limits, resets, keys and jobs, in {file}.")


@ledger.command()
@click.option("--repair", is_flag=True, help="Build every total again from the calls.")
@common
def check(repair: bool, as_json: bool) -> None:
    """Count the calls afresh, and compare the running totals that budgets go by."""
    with open_books(load_settings()) as books:
        with books.reading():
            count, wrong = books.ledger.meters.wrong()
        if repair:
            with books.writing():
                drop_derived(books.ledger)
                books.audit("repair", "The running totals are built again from the calls.")
    if as_json:
        print_json({"totals": count, "wrong": wrong, "repaired": repair})
    else:
        click.echo(f"{count - len(wrong):,} of {count:,} running totals agree with the calls.")
        if repair:
            click.echo("Every total is built again from the calls.")
    if wrong and not repair:
        click.echo(
            f"Error: Some totals are wrong, such as {wrong[0]}; run this again with --repair.", err=True
        )
        click.get_current_context().exit(RouterError.exit_status)


def warn_of_left_behind(settings: Settings) -> None:
    if left := left_behind(settings):
        click.echo(f"Warning: {left}", err=True)


def left_behind(settings: Settings) -> str | None:
    """With `ledger` newly set, the budgets would start from nothing, and nobody would be told."""
    file = settings.home / FILE_NAME
    if settings.ledger_url and is_ledger(file):
        with suppress(LedgerError), closing(Ledger(SQLite(file))) as old, old.transaction(write=False):
            if count_rows(old.database, "calls") or count_rows(old.database, "state"):
                return f"what {file} holds does not count here; run `{command()} ledger move`."
    return None
