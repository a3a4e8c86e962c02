"""`route engines`."""

import click

from router.booking import open_books
from router.cli.options import common, print_json
from router.decide.engine_states import EngineState, engine_states
from router.lineup import Lineup

_COLOURS = {"ready": "green", "not ready": "yellow"}


@click.command()
@common
def engines(as_json: bool) -> None:
    """List the engines, with their health, prices, abilities and quotas."""
    roster = Lineup().roster
    with open_books(roster.settings) as books:
        states = books.look(lambda: engine_states(books, roster))
    if as_json:
        print_json(states)
    else:
        click.echo("\n\n".join(map(_described, states)))


def _described(state: EngineState) -> str:
    traits = [state.billing, *["local"] * state.local, *["trains on prompts"] * state.trains_on_prompts]
    health = click.style(state.health, fg=_COLOURS.get(state.health, "red"))
    lines = [f"{click.style(state.name, bold=True)} ({', '.join(traits)}): {health}"]
    if state.detail:
        lines.append(f"  {state.detail}")
    for model in state.models:
        price = f": ${model.input_price:g} in, ${model.output_price:g} out per million" * (
            model.tier != "free"
        )
        lines += [
            f"  {model.model}{price}",
            f"    {', '.join([f'{model.context:,} tokens', *model.abilities])}",
        ]
    lines += [
        f"  quota: {quota.used:,} of {quota.limit:,} {quota.unit.replace('_', ' ')} per {quota.window}"
        for quota in state.quotas
    ]
    return "\n".join(lines)
