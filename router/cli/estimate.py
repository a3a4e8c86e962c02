"""`route estimate`."""

import os
import re
from pathlib import Path

import click
from msgspec.structs import replace

from router.booking import open_books
from router.cli.options import common, labelled, print_json
from router.cli.task import read_standard_input
from router.cli.terminal import console, plain_table
from router.config.budgets import format_amount
from router.config.document import one_of
from router.config.home import command
from router.errors import BudgetRefusal
from router.lineup import Lineup
from router.pricing.money import format_usd
from router.reports import estimate as estimates
from router.reports.estimate import ASSUMED_INPUT_TOKENS, Estimate
from router.reports.plan import read_plan
from router.reports.plan_fields import parse_tokens
from router.reports.steps import MOST_CALLS, Step
from router.types import MODES, TASK_TYPES, Caller, Labels, Mode, TaskType

MOST_ROWS = 200
_PLAN_SUFFIXES = (".yaml", ".yml", ".json")


@click.command()
@click.argument("subject", metavar="TASK_OR_PLAN")
@click.option("--mode", type=one_of(MODES), metavar="MODE", help="Itemise in this mode, not the present one.")
@click.option("--count", type=click.IntRange(1, MOST_CALLS), default=1, metavar="N", help="Run it N times.")
@click.option("--input-tokens", type=parse_tokens, metavar="N", help="For each call that states none.")
@click.option("--output-tokens", type=parse_tokens, metavar="N", help="For each call that states none.")
@click.option("--model", default="auto", help="An engine or a model, for each call that names none.")
@click.option("--type", "task_type", type=one_of(TASK_TYPES), metavar="TYPE", help="Skip the classifier.")
@click.option("--private", is_flag=True, help="No engine that trains on prompts.")
@click.option("--local", is_flag=True, help="No engine off this machine.")
@labelled("session", "project", "wave", "agent")
@common
def estimate(
    subject: str,
    mode: Mode | None,
    count: int,
    input_tokens: int | None,
    output_tokens: int | None,
    model: str,
    task_type: TaskType | None,
    private: bool,
    local: bool,
    labels: Labels,
    as_json: bool,
) -> None:
    """Price a task, or a YAML plan of phases, waves and agents, in each of the four modes.

    Nothing is spent. The exit status is 3 if the work does not fit the budgets. A task of - is read from
    standard input.
    """
    steps = [
        replace(
            step,
            repeats=step.repeats * count,
            input_tokens=input_tokens if step.input_tokens is None else step.input_tokens,
            output_tokens=output_tokens
            if step.output_tokens is None and not step.ratio
            else step.output_tokens,
            model=model if step.model == "auto" else step.model,
            task_type=step.task_type or task_type,
        )
        for step in _steps(subject, labels)
    ]
    roster, caller = Lineup().roster, Caller(labels=labels, private=private, local=local)
    with open_books(roster.settings) as books:
        result = books.look(lambda: estimates.estimate(books, roster, steps, caller, mode))
    if as_json:
        print_json(estimates.estimate_json(result))
    else:
        _print_items(result)
        _print_comparison(result)
    if not result.prospects[result.mode].fits:
        # Not raised, since the estimate is this command's one JSON document.
        click.echo(f"Error: {_misfit(result)}", err=True)
        click.get_current_context().exit(BudgetRefusal.exit_status)


def _steps(subject: str, labels: Labels) -> list[Step]:
    names_a_plan = subject.lower().endswith(_PLAN_SUFFIXES) and len(subject.split()) == 1
    if names_a_plan or (os.path.exists(subject) and not os.path.isdir(subject)):  # noqa: PTH110, PTH112 - a long task is no error
        return read_plan(Path(subject).expanduser())
    task = read_standard_input() if subject == "-" else subject
    if not task.strip():
        raise click.UsageError(f"Give a task in quotes, or a plan, as in `{command()} estimate plan.yaml`.")
    if re.match(r"(?:#.*\n|---\n|\w+:.*\n|\r?\n){0,20}(?:phases|waves|agents):", task[:2000], re.IGNORECASE):
        raise click.UsageError("This looks like a plan; give the name of its file, or /dev/stdin.")
    return [Step(task=task, agent=labels.agent, tools=False)]


def _print_items(result: Estimate) -> None:
    table = plain_table("Step", ">Calls", ">Input", ">Output", "Output from", "Engine", ">Cost")
    for item in result.items[:MOST_ROWS]:
        step, tokens, choice = item.step, item.tokens, item.choices[result.mode]
        table.add_row(
            " / ".join(filter(None, (step.phase, step.wave, step.agent))) or "task",
            f"{step.all_calls:,}",
            f"{'*' * tokens.assumed}{tokens.input * step.all_calls:,}",
            f"{tokens.output * step.all_calls:,}",
            tokens.basis,
            (choice.option.name if choice.option.tier == "economy" else choice.engine) if choice else "none",
            format_usd(item.amounts(result.mode).usd),
        )
    if len(result.items) > MOST_ROWS:
        table.add_row(f"and {len(result.items) - MOST_ROWS:,} more; see --json")
    calls = sum(item.step.all_calls for item in result.items)
    total = format_usd(result.prospects[result.mode].cost)
    table.add_row(f"Total in {result.mode}", f"{calls:,}", "", "", "", "", total, style="bold")
    console().print(table)
    if any(item.tokens.assumed for item in result.items):
        click.echo(f"* {ASSUMED_INPUT_TOKENS:,} tokens a call are assumed; give `input_tokens` to do better.")


def _print_comparison(result: Estimate) -> None:
    balances = plain_table("Budget", ">Left now", ">Needed", ">Left afterwards")
    for balance in result.prospects[result.mode].balances:
        standing = balance.standing
        amounts = (
            format_amount(standing.budget.measure, n) for n in (standing.left, balance.needed, balance.after)
        )
        balances.add_row(standing.title.replace("'", ""), *amounts, style=None if balance.fits else "red")
    modes = plain_table("Mode", ">Cost", "Fits", "Calls")
    for mode, prospect in result.prospects.items():
        calls = {**prospect.calls_by_engine, "no engine": prospect.unserved}
        shares = ", ".join(f"{count:,} on {name}" for name, count in calls.items() if count)
        style = "bold" if mode == result.mode else None
        modes.add_row(mode, format_usd(prospect.cost), "yes" if prospect.fits else "no", shares, style=style)
    for table in (balances, modes):
        if table.rows:
            console().print("", table, sep="\n")
    if result.mode_after != result.mode:
        click.echo(f"\nSpending this much tightens the mode to {result.mode_after} on the way.")
    if result.unready:
        click.echo(
            f"\nLeft out, as they are not ready: {', '.join(result.unready)}. See `{command()} doctor`."
        )


def _misfit(result: Estimate) -> str:
    prospect = result.prospects[result.mode]
    if short := next((balance for balance in prospect.balances if not balance.fits), None):
        measure = short.standing.budget.measure
        left, needed = (format_amount(measure, max(0, n)) for n in (short.standing.left, short.needed))
        why = f"budget {short.standing.title} has {left} left, and the work needs {needed}"
    else:
        why = f"no engine may take {prospect.unserved:,} of its calls"
    tighter = MODES[MODES.index(result.mode) + 1 :]
    fitting = next((mode for mode in tighter if result.prospects[mode].fits), None)
    remedy = f"It would fit in {fitting}." if fitting else "Trim the work, or raise the budget."
    return f"It does not fit in {result.mode}: {why}. {remedy}"
