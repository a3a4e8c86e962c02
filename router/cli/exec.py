"""`route exec`."""

import os
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import click
import msgspec

from router.agents import claude_code, codex, notices
from router.agents.child import end_like, run_to_end
from router.agents.launch import find_agent, path_with_stand_ins, prepared, real_path
from router.agents.own_proxy import own_proxy
from router.agents.remote_proxy import NoAnswer, RemoteProxy, parse_url
from router.agents.run import LABEL_VARIABLES, TERMS, Run, plan_run
from router.agents.setups import run_variables
from router.agents.wiring import FOLDER_PREFIX, Changes, Link, changed, hidden_secrets, sdk_variables
from router.budget.windows import parse_duration
from router.cli.options import INSIDE_EXEC, common, labelled, parse_label
from router.clients.run_state import EnvironmentBudget, RunState
from router.clients.run_terms import RunTerms, key_with
from router.config.budgets import from_environment
from router.config.home import command as our_name
from router.config.home import known_proxy_key, make_home, proxy_key
from router.config.settings import Settings, load_settings
from router.errors import RouterError, SettingsError
from router.pricing.money import parse_usd
from router.types import Caller, Labels, Micros, Nanos, Secret

PATIENCE_SECONDS = 30.0
SETTLING_SECONDS = 3.0
"""How long the last line waits for calls that the command left in flight."""


class CannotRun(RouterError):
    exit_status = 126


class NoSuchCommand(CannotRun):
    exit_status = 127


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("--budget", type=parse_usd, metavar="USD", help="Cap this run. Default: COST_BUDGET_USD.")
@click.option(
    "--then",
    type=click.Choice(["pause", "free"], case_sensitive=False),
    help="Keep full quality and pause at the cap (the default), or steer down to free engines.",
)
@click.option(
    "--wait", type=parse_duration, metavar="TIME", help="Keep a paused request open this long, such as 8h."
)
@click.option("--private", is_flag=True, help="Use no engine that trains on prompts.")
@click.option("--local", is_flag=True, help="Use no engine off the proxy's machine.")
@labelled("project", "wave", "agent")
@common
def exec_(
    command: tuple[str, ...],
    budget: Nanos | None,
    then: str | None,
    wait: Micros | None,
    private: bool,
    local: bool,
    labels: Labels,
    as_json: bool,
) -> None:
    """Run COMMAND through the proxy, as in `exec -- claude`.

    It works for Claude Code, Codex, Gemini CLI, opencode and any program on the OpenAI, Anthropic or
    Gemini SDKs. The run has a proxy of its own, unless ROUTER_URL names one. All that this command
    prints, --json too, goes to standard error.
    """
    named = {
        label: getattr(labels, label) or from_environment(os.environ, variable, parse_label)
        for label, variable in LABEL_VARIABLES.items()
    }
    asked = RunTerms(**named, private=private, local=local, wait=wait or 0)
    run = plan_run(asked, budget, then == "free", os.environ)
    if then and not run.cap:
        raise click.UsageError("--then says what happens at this run's cap; give it one with --budget.")
    end_like(_run(list(command), run, as_json))


def _run(command: list[str], run: Run, as_json: bool) -> int:
    program = _find(command[0], run)
    settings = load_settings(environ=run.environ)
    shared = from_environment(run.environ, "ROUTER_URL", parse_url)
    key = key_with(_key(settings, run, shared), run.terms)
    with ExitStack() as stack:
        url = shared or stack.enter_context(own_proxy("router.cli.exec_proxy", run.environ))
        proxy = RemoteProxy(url, key, timeout=PATIENCE_SECONDS)
        opening = _begin(proxy, run, settings, shared=bool(shared))
        link = Link(url, key, bool(opening.takes_login), run.terms.wait)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=FOLDER_PREFIX)))
        mirrors = _mirrors_folder(settings) or folder
        codex_home = stack.enter_context(codex.mirrored_home(link, run.environ, mirrors))
        environ = _environment(run, link, settings, folder) | {"CODEX_HOME": str(codex_home)}
        arguments, environ = prepared(command, link, environ, folder)
        if not as_json:
            agent, _ = find_agent(command) or ("claude", 0)
            on_plan = link.takes_login and agent == "claude" and claude_code.is_signed_in(run.environ)
            _say(notices.greeting(run, opening, on_plan=on_plan))
        try:
            status = run_to_end(program, arguments, environ)
        except OSError as error:
            raise CannotRun(f"{command[0]} cannot be run ({error.strerror}); check its first line.") from None
        try:
            closing = _settled(proxy, opening.now, run)
        except RouterError as error:
            _say([f"{error} `{our_name()} report` has what the run cost."])
            return status
        if closing.held and not shared and not as_json:
            _say(
                ["Waiting for the calls in flight to be booked. After Ctrl-C that goes on in the background."]
            )
    if as_json:
        click.echo(msgspec.json.encode(notices.farewell_json(run, closing, status)), err=True)
    else:
        _say(notices.farewell(run, closing))
    return status


def _find(name: str, run: Run) -> str:
    if found := shutil.which(name, path=real_path(run.environ)):
        return found
    if os.sep in name and Path(name).exists():
        raise CannotRun(f"{name} is not a program that you may run; check its permissions.")
    quoted = " Give its arguments as separate words, or run it with `sh -c`." if " " in name else ""
    raise NoSuchCommand(f"There is no command {name!r}; install it, or give its full path.{quoted}")


def _key(settings: Settings, run: Run, shared: str | None) -> Secret:
    key = (known_proxy_key if shared else proxy_key)(settings.home, run.environ)
    if key is None:
        raise SettingsError(f"Set ROUTER_API_KEY to the key of the proxy at {shared}.")
    return key


def _begin(proxy: RemoteProxy, run: Run, settings: Settings, *, shared: bool) -> RunState:
    capped = Caller(session_budget=run.cap.usd, then_free=run.cap.then_free) if run.cap else None
    try:
        opening = proxy.read(RunState, "POST", "/v1/run", caller=capped)
    except NoAnswer as error:
        if not shared:
            raise SettingsError("The run's proxy did not start, for the reason above.") from None
        remedy = f"`{our_name()} serve` starts one, and with ROUTER_URL unset a run starts its own."
        raise RouterError(f"{error} {remedy}") from None
    for budget in settings.budgets:
        stated = EnvironmentBudget(budget.name, budget.limit, budget.per)
        if budget.source == "environment" and budget.hard and stated not in opening.environment:
            raise SettingsError(
                f"The proxy at {proxy.url} would not keep to COST_BUDGET_{budget.measure.upper()} as set "
                "here. Set it where that proxy starts, or cap this run with --budget."
            )
    return opening


def _mirrors_folder(settings: Settings) -> Path | None:
    """Codex does without its helper programs in a temporary folder, so that is the last resort."""
    with suppress(OSError, SettingsError):
        (folder := make_home(settings.home) / "codex").mkdir(exist_ok=True)
        return folder if os.access(folder, os.W_OK) else None
    return None


def _environment(run: Run, link: Link, settings: Settings, folder: Path) -> dict[str, str]:
    environ = changed(run.environ, hidden_secrets(settings, link.key, run.environ))
    ours: Changes = {
        INSIDE_EXEC: "1",
        TERMS: run.terms.encoded(),
        **{variable: getattr(run.terms, label) for label, variable in LABEL_VARIABLES.items()},
        "PATH": path_with_stand_ins(link, environ, folder),
    }
    return changed(environ, sdk_variables(link, environ) | run_variables(link, environ) | ours)


def _settled(proxy: RemoteProxy, since: Micros, run: Run) -> RunState:
    give_up_at = time.monotonic() + (0 if run.shares_session else SETTLING_SECONDS)
    path = f"/v1/run?since={since}"
    while (state := proxy.read(RunState, "GET", path)).held and time.monotonic() < give_up_at:
        time.sleep(0.1)
    return state


def _say(lines: list[str]) -> None:
    # After a hangup there is no terminal to tell, and the exit status still has to pass.
    with suppress(OSError):
        for line in lines:
            click.secho(line if line.startswith(" ") else f"budget-router: {line}", err=True, dim=True)
        sys.stderr.flush()
