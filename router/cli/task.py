"""`route "task"`: where a task would go; with --run, its answer; with --defer, a job."""

import json
import sys

import click
from msgspec.structs import replace

from router.cli.errands import Errands, Here, Json, Listener, Task, ThroughProxy
from router.cli.options import common, labelled, print_json
from router.cli.remote import remote_proxy
from router.config.document import one_of
from router.config.home import command
from router.errors import BadRequest, ConfirmationNeeded, TooLarge
from router.pricing.money import format_usd
from router.types import DOLLAR, TASK_TYPES, Caller, Labels, TaskType
lazy from router.cli.explain import print_candidates
lazy from router.cli.jobs import no_proxy_note

MOST_TASK_BYTES = 32 * 2**20
_CONFIRM_BY_HEADER = "Send `x-route-confirm: true`"


@click.command()
@click.argument("words", nargs=-1, metavar="TASK")
@click.option("--run", is_flag=True, help="Send it, and stream the answer.")
@click.option("--defer", is_flag=True, help="Queue it until the budget allows the best engine for it.")
@click.option("--explain", is_flag=True, help="Show every candidate, and why it won, lost or was ruled out.")
@click.option("--model", default="auto", help="An engine or a model, as in a request.")
@click.option("--type", "task_type", type=one_of(TASK_TYPES), metavar="TYPE", help="Skip the classifier.")
@click.option("--private", is_flag=True, help="No engine that trains on prompts.")
@click.option("--local", is_flag=True, help="No engine off this machine.")
@click.option("--confirm", is_flag=True, help="Allow a paid call past 90% of the budget without asking.")
@labelled("session", "project", "wave", "agent")
@common
def task(
    words: tuple[str, ...],
    run: bool,
    defer: bool,
    explain: bool,
    model: str,
    task_type: TaskType | None,
    private: bool,
    local: bool,
    confirm: bool,
    labels: Labels,
    as_json: bool,
) -> None:
    """Show where a task would go; nothing is spent without --run or --defer.

    The word `task` may be left out. A TASK of - is read from standard input. If ROUTER_URL names a proxy,
    as it does inside `exec`, the task goes through that.
    """
    if run + defer + explain > 1:
        raise click.UsageError("Choose one of --run, --defer and --explain.")
    caller = Caller(labels=labels, task=task_type, private=private, local=local, confirmed=confirm)
    wanted, proxy = Task(read_task(words), model, caller), remote_proxy()
    errands: Errands = ThroughProxy(proxy) if proxy else Here()
    try:
        if run:
            _run(errands, wanted, as_json)
        elif defer:
            _defer(errands, wanted, as_json)
        elif as_json:
            print_json(errands.decide(wanted, explain=explain))
        else:
            _print_decision(errands.decide(wanted, explain=explain))
    except ConfirmationNeeded as refusal:
        raise ConfirmationNeeded(str(refusal).replace(_CONFIRM_BY_HEADER, "Add --confirm")) from None


def read_task(words: tuple[str, ...]) -> str:
    if len(words) > 1:
        raise click.UsageError(
            f"There is no command {words[0][:40]!r}. If this is a task, put it in quotes; "
            f"`{command()} --help` lists the commands."
        )
    text = words[0].encode(errors="replace").decode() if words else ""
    if text == "-":
        text = read_standard_input()
    elif text.isalpha() and text.isascii():
        click.echo(f"{text[:40]!r} is not a command, so it is taken as a task.", err=True)
    if not text.strip():
        raise click.UsageError(f'Give a task in quotes, such as `{command()} "review this design"`.')
    return text


def read_standard_input() -> str:
    data = sys.stdin.buffer.read(MOST_TASK_BYTES + 1) if sys.stdin else b""
    if len(data) > MOST_TASK_BYTES:
        raise TooLarge(f"The task is larger than the limit of {MOST_TASK_BYTES // 2**20} MB; send less.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise BadRequest("Standard input is not UTF-8 text; convert it, with iconv for example.") from None


def about(usd: float) -> str:
    return f"about {format_usd(round(usd * DOLLAR))}" if usd else "free"


def _print_decision(decision: Json) -> None:
    missing = decision["missing"]
    lines = {
        "Engine": f"{click.style(decision['engine'], bold=True)} ({decision['model']})",
        "Task": decision["task_type"],
        "Mode": decision["mode"],
        "Cost": about(decision["estimated_cost"]),
        "Why": decision["reason"],
        "Fallbacks": ", ".join(decision["fallbacks"]),
        "Warning": decision["warning"],
        "Not ready": missing and f"{missing}. `{command()} doctor` checks every engine.",
    }
    click.echo("\n".join(f"{name:<10} {value}" for name, value in lines.items() if value))
    if "candidates" in decision:
        print_candidates(decision["candidates"])


def _defer(errands: Errands, wanted: Task, as_json: bool) -> None:
    job = errands.defer(wanted)
    if as_json:
        print_json(job)
    else:
        engine = f" for {job['engine']} ({job['model']})" if job["engine"] else ""
        click.echo(f"Queued {job['id']}{engine}.")
        click.echo(f"It waits: {job['reason']}" if job["reason"] else "The budget allows it now.")
        click.echo(f"`{command()} jobs show {job['id']}` will have the answer.")
    if not job["proxy_running"]:
        click.secho(no_proxy_note(), fg="yellow", err=True)


def _run(errands: Errands, wanted: Task, as_json: bool) -> None:
    try:
        _send(errands, wanted, as_json)
    except ConfirmationNeeded as refusal:
        if wanted.caller.confirmed or not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            raise
        why = str(refusal).partition(_CONFIRM_BY_HEADER)[0].strip()
        wanted = wanted._replace(caller=replace(wanted.caller, confirmed=True))
        decision = errands.decide(wanted)
        price = about(decision["estimated_cost"])
        if not click.confirm(
            f"{why}\nSend it to {decision['engine']} ({decision['model']}), {price}?", err=True
        ):
            raise ConfirmationNeeded("Nothing was sent.") from None
        _send(errands, wanted, as_json)


def _send(errands: Errands, wanted: Task, as_json: bool) -> None:
    if as_json:
        print_json(errands.ask(wanted))
        return
    line_is_open = False

    def begin(who: str, warning: str | None) -> None:
        click.secho(who, dim=True, err=True)
        if warning:
            click.secho(warning, fg="yellow", err=True)

    def write(text: str) -> None:
        nonlocal line_is_open
        # With `color`, click leaves the answer's bytes alone in a pipe.
        click.echo(text, nl=False, color=True)
        line_is_open = not text.endswith("\n") if text else line_is_open

    try:
        cost = errands.stream(wanted, Listener(begin, write))
    finally:
        click.echo(nl=line_is_open)
    if cost:
        click.secho(cost, dim=True, err=True)
