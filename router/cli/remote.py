"""The proxy at ROUTER_URL. Inside a run it alone has the engines' keys, and the run's labels and cap."""

import os

import click

from router.agents.remote_proxy import RemoteProxy, parse_url
from router.config.budgets import from_environment
from router.config.home import home_folder, known_proxy_key
from router.errors import SettingsError

url_option = click.option(
    "--url",
    type=parse_url,
    metavar="URL",
    envvar="ROUTER_URL",
    default="http://127.0.0.1:8787",
    show_default=True,
    help="The proxy, if not the one at ROUTER_URL.",
)


def remote_proxy() -> RemoteProxy | None:
    url = from_environment(os.environ, "ROUTER_URL", parse_url)
    if url is None:
        return None
    key = known_proxy_key(home_folder(os.environ), os.environ)
    if key is None:
        raise SettingsError("ROUTER_URL names a proxy; set ROUTER_API_KEY to its key, or unset ROUTER_URL.")
    return RemoteProxy(url, key)
