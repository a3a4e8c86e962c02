"""`route serve`."""

import os

import click
lazy import uvloop

from router.booking import open_books
from router.booking.wording import fullness
from router.cli.ledger import left_behind
from router.cli.options import common, print_json
from router.config.home import command, key_file, proxy_key
from router.decide.roster import Roster
from router.decide.status import Status, caps_spending, status_of
from router.lineup import Lineup
from router.types import Caller
lazy from router.server import address_of, listen, serve_until_signalled
lazy from router.server.workers import supervise

MOST_WORKERS = 64


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", default=8787, show_default=True, type=click.IntRange(0, 65535), help="0 picks a free one."
)
@click.option(
    "--workers",
    default=1,
    show_default=True,
    type=click.IntRange(1, MOST_WORKERS),
    help="How many processes share the port. More than one for each core gains nothing.",
)
@common
def serve(host: str, port: int, workers: int, as_json: bool) -> None:
    """Run the proxy.

    It prints a line of JSON for each call. Ctrl-C or SIGTERM lets the calls in flight finish.
    """
    lineup = Lineup()
    settings = lineup.roster.settings
    key = proxy_key(settings.home, os.environ)
    with open_books(settings) as books:
        status = books.look(lambda: status_of(books, Caller()))
    if left := left_behind(settings):
        click.echo(f"Warning: {left}", err=True)
    with listen(host, port) as listener:
        url = address_of(listener)

        def greet() -> None:
            if as_json:
                engines = {o.offer.engine.name: o.offer.engine.missing is None for o in lineup.roster.options}
                print_json({"url": url, "ready": engines, "mode": status.steering.mode})
            else:
                click.echo(_greeting(url, lineup.roster, status))

        if workers == 1:
            uvloop.run(serve_until_signalled(lineup, listener, key, greet))
        else:
            supervise(workers, listener, key, greet)


def _greeting(url: str, roster: Roster, status: Status) -> str:
    settings = roster.settings
    lines = [f"budget-router is listening on {url}", ""]
    width = max(map(len, settings.engines))
    for name, configured in settings.engines.items():
        offer = roster.main_option(name).offer
        state = f"not ready: {offer.engine.missing}" if offer.engine.missing else f"ready: {offer.bare_model}"
        if configured.takes_login:
            state += " (it can serve Claude Code on your subscription)" * (offer.engine.billing == "paid")
        lines.append(f"  {name:<{width}}  {state}" + (f" ({offer.engine.note})" if offer.engine.note else ""))
    standings = [outlook.standing for outlook in status.budgets]
    lines += [
        "",
        *(f"  {fullness(s)}." for s in standings if not s.budget.per),
        f"  Mode: {status.steering.mode}",
    ]
    if not caps_spending(standings):
        lines.append(f"  Warning: nothing caps total spending. Give a hard `usd` budget in {settings.file}.")
    key = "$ROUTER_API_KEY" if os.environ.get("ROUTER_API_KEY") else f"$(cat '{key_file(settings.home)}')"
    return "\n".join(
        [
            *lines,
            "",
            "Point a client at it, and ask for the model `auto`:",
            f'  export OPENAI_BASE_URL={url}/v1 OPENAI_API_KEY="{key}"',
            f'  export ANTHROPIC_BASE_URL={url} ANTHROPIC_API_KEY="{key}"',
            f"For an agent, run `{command()} exec -- claude`. To watch, run `{command()} dashboard`.",
        ]
    )
