"""`route env`."""

import json
import os
import shlex

import click

from router.agents import codex
from router.agents.launch import AGENTS
from router.agents.run import outer_terms, within
from router.agents.setups import GEMINI_AUTH, agent_variables, opencode_settings
from router.agents.wiring import Changes, Link, sdk_variables
from router.budget.windows import parse_duration
from router.cli.options import common, labelled, print_json
from router.cli.remote import url_option
from router.clients.agents import Agent
from router.clients.run_terms import RunTerms, key_with
from router.config.home import proxy_key
from router.config.settings import load_settings
from router.types import Labels, Micros


@click.command()
@click.argument(
    "agent_name", required=False, type=click.Choice(AGENTS, case_sensitive=False), metavar="[AGENT]"
)
@url_option
@click.option("--file", "for_file", is_flag=True, help="Print for AGENT's settings file, or for a .env file.")
@click.option("--wait", type=parse_duration, metavar="TIME", help="Keep a paused request open this long.")
@click.option("--private", is_flag=True, help="Use no engine that trains on prompts.")
@click.option("--local", is_flag=True, help="Use no engine off the proxy's machine.")
@labelled("session", "project", "wave", "agent")
@common
def env(
    agent_name: Agent | None,
    url: str,
    for_file: bool,
    wait: Micros | None,
    private: bool,
    local: bool,
    labels: Labels,
    as_json: bool,
) -> None:
    """Print the settings that point programs at a running proxy: eval "$(route env)".

    AGENT is claude, codex, gemini or opencode. The output holds the proxy's key.
    """
    settings = load_settings()
    named = {"session": labels.session, "project": labels.project, "wave": labels.wave, "agent": labels.agent}
    terms = within(outer_terms(os.environ), RunTerms(**named, private=private, local=local, wait=wait or 0))
    takes_login = any(engine.takes_login for engine in settings.engines.values())
    link = Link(url, key_with(proxy_key(settings.home, os.environ), terms), takes_login, terms.wait)
    own = agent_variables(agent_name, link, os.environ) if agent_name else {}
    changes = sdk_variables(link, os.environ) | own
    if for_file:
        click.echo(_file(agent_name, link, own))
    elif as_json:
        print_json(_set_only(changes))
    else:
        for name, value in changes.items():
            if value is not None:
                click.echo(f"export {name}={shlex.quote(value)}")
        if unset := [name for name, value in changes.items() if value is None]:
            click.echo(f"unset {' '.join(unset)}")
        if agent_name == "codex":
            click.echo(f'codex() {{ command codex {shlex.join(codex.options(link, {}))} "$@"; }}')


def _set_only(changes: Changes) -> dict[str, str]:
    return {name: str(value) for name, value in changes.items() if value is not None}


def _file(agent: Agent | None, link: Link, own: Changes) -> str:
    """Says on standard error where it goes."""
    key_hint = "It takes the key from ROUTER_API_KEY, which `env` without --file exports."
    variables = _set_only(sdk_variables(link, {}))
    if agent == "claude":
        where, text = "~/.claude/settings.json.", json.dumps({"env": _set_only(own)}, indent=2)
    elif agent == "codex":
        where, text = f"the top of ~/.codex/config.toml. {key_hint}", "\n".join(codex.settings_lines(link))
    elif agent == "opencode":
        where = f"~/.config/opencode/opencode.json. {key_hint}"
        text = json.dumps(opencode_settings(link, {}), indent=2)
    else:
        where = "a .env file."
        if agent == "gemini":
            where = (
                f"~/.gemini/.env. Set security.auth.selectedType to {GEMINI_AUTH} in ~/.gemini/settings.json."
            )
            variables = {name: value for name, value in variables.items() if "GEMINI" in name}
        text = "\n".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    click.echo(f"Add this to {where}", err=True)
    return text
