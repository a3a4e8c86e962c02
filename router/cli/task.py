"""`route "task"`: where a task would go, and with --run, its answer."""

import json
import sys
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from router.booking import open_books
from router.cli.options import common, labelled, print_json
from router.config.document import one_of
from router.config.home import command
from router.decide.admission import preview
from router.decide.ticket import Decision, Ticket, decision_json, open_ticket, task_request
from router.errors import BadRequest, ConfirmationNeeded, TooLarge
from router.lineup import Lineup
from router.pricing.money import format_usd, to_usd
from router.types import TASK_TYPES, Caller, Labels, TaskType

if TYPE_CHECKING:
    from router.gateway import Answer

MOST_TASK_BYTES = 32 * 2**20


@click.command()
@click.argument("words", nargs=-1, metavar="TASK")
@click.option("--run", is_flag=True, help="Send it, and stream the answer.")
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
    explain: bool,
    model: str,
    task_type: TaskType | None,
    private: bool,
    local: bool,
    confirm: bool,
    labels: Labels,
    as_json: bool,
) -> None:
    """Show where a task would go; nothing is spent without --run.

    The word `task` may be left out. A TASK of - is read from standard input.
    """
    caller = Caller(labels=labels, task=task_type, private=private, local=local, confirmed=confirm)
    ticket = open_ticket(task_request(read_task(words), model, stream=run and not as_json), caller)
    lineup = Lineup()
    if run:
        _run(lineup, ticket, as_json)
        return
    with open_books(lineup.roster.settings) as books:
        decision = books.look(lambda: preview(books, lineup.roster, ticket))
    if as_json:
        print_json(decision_json(ticket, decision, explain=explain))
        return
    click.echo(_summary(ticket, decision))
    if explain:
        from router.cli.explain import print_candidates

        print_candidates(decision)


def read_task(words: tuple[str, ...]) -> str:
    if len(words) > 1:
        raise click.UsageError(
            f"There is no command {words[0][:40]!r}. If this is a task, put it in quotes; "
            f"`{command()} --help` lists the commands."
        )
    text = words[0] if words else ""
    if text == "-":
        data = sys.stdin.buffer.read(MOST_TASK_BYTES + 1)
        if len(data) > MOST_TASK_BYTES:
            raise TooLarge(f"The task is larger than the limit of {MOST_TASK_BYTES // 2**20} MB; send less.")
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError:
            raise BadRequest(
                "Standard input is not UTF-8 text; convert it, with iconv for example."
            ) from None
    elif text.isalpha() and text.isascii():
        click.echo(f"{text!r} is not a command, so it is taken as a task.", err=True)
    if not text.strip():
        raise click.UsageError(f'Give a task in quotes, such as `{command()} "review this design"`.')
    return text


def _summary(ticket: Ticket, decision: Decision) -> str:
    offer, facts = decision.option.offer, decision_json(ticket, decision)
    cost = f"about {format_usd(decision.estimated_cost)}" if decision.estimated_cost else "free"
    lines = {
        "Engine": f"{click.style(offer.engine.name, bold=True)} ({offer.model})",
        "Task": ticket.assessment.task_type,
        "Mode": decision.mode,
        "Cost": cost,
        "Why": decision.reason,
        "Fallbacks": ", ".join(facts["fallbacks"]),
        "Warning": decision.warning,
        "Not ready": offer.engine.missing
        and f"{offer.engine.missing}. `{command()} doctor` checks every engine.",
    }
    return "\n".join(f"{name:<10} {value}" for name, value in lines.items() if value)


def _run(lineup: Lineup, ticket: Ticket, as_json: bool) -> None:
    import uvloop

    try:
        uvloop.run(_ask(lineup, ticket, as_json))
    except ConfirmationNeeded as refusal:
        why = str(refusal).partition(" Send `x-route-confirm")[0]
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            raise ConfirmationNeeded(f"{why} Add --confirm to allow this paid call.") from None
        ticket.caller, ticket.failures = replace(ticket.caller, confirmed=True), {}
        with open_books(lineup.roster.settings) as books:
            decision = books.look(lambda: preview(books, lineup.roster, ticket))
        question = f"{why}\nSpend about {format_usd(decision.estimated_cost)} on {decision.option.name}?"
        if not click.confirm(question, err=True):
            raise ConfirmationNeeded("Nothing was sent.") from None
        uvloop.run(_ask(lineup, ticket, as_json))


async def _ask(lineup: Lineup, ticket: Ticket, as_json: bool) -> None:
    from router.dialects.chat_text import streamed_text, whole_text
    from router.gateway import Gateway

    async with Gateway(lineup) as gateway:
        answer = await gateway.serve(ticket)
        if as_json:
            print_json(
                {
                    **decision_json(ticket, answer.decision),
                    **_booked(answer),
                    "text": whole_text(answer.reply.body),
                }
            )
            return
        decision = answer.decision
        click.secho(f"{decision.option.name}: {decision.reason}", dim=True, err=True)
        if decision.warning:
            click.secho(decision.warning, fg="yellow", err=True)
        try:
            async for events in answer.events():
                click.echo(streamed_text(events), nl=False)
        finally:
            await answer.close()
            click.echo()
        if call := answer.call:
            prompt = call.input_tokens + call.cache_read_tokens + call.cache_create_tokens
            tokens = f"{prompt:,} in, {call.output_tokens:,} out"
            click.secho(f"{'About ' * call.estimated}{format_usd(call.cost)} ({tokens})", dim=True, err=True)


def _booked(answer: "Answer") -> dict[str, object]:
    return {"call": answer.decision.worst_case.id, "cost_usd": answer.call and to_usd(answer.call.cost)}
