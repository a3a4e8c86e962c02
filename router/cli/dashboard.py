"""`route dashboard`."""

import os
import webbrowser

import click

from router.agents.remote_proxy import RemoteProxy
from router.cli.options import common, print_json
from router.cli.remote import url_option
from router.config.home import command, home_folder, proxy_key
from router.errors import RouterError


@click.command()
@url_option
@click.option("--no-open", is_flag=True, help="Print the link, for a browser elsewhere.")
@common
def dashboard(url: str, no_open: bool, as_json: bool) -> None:
    """Open the running proxy's dashboard, signed in.

    The link works once and does not hold the key. With a team key in ROUTER_API_KEY, the page shows that
    key's calls.
    """
    proxy = RemoteProxy(url, proxy_key(home_folder(os.environ), os.environ))
    try:
        answer = proxy.json("POST", "/dashboard/links")
    except RouterError as error:
        raise RouterError(
            f"{error}\nThe dashboard needs a running proxy (`{command()} serve`), its address (--url), "
            "and its key or a team key (ROUTER_API_KEY)."
        ) from None
    link, seconds = f"{url}/{answer['link']}", answer["expires_in"]
    if as_json:
        print_json({"url": link, "expires_in": seconds})
    elif not no_open and webbrowser.open(link):
        click.echo(f"Opened {url}/ in your browser. If it did not appear, add --no-open for a link.")
    else:
        click.echo(f"This link works once, within {seconds // 60} minutes:", err=True)
        click.echo(link)
