"""CPU time per request for each client format to each provider, at usual and ten times usual size."""

import time
from functools import partial

import click
import uvloop

from .prompts import FORMATS, questions, turns
from .servers import MODELS, Stage, engine
from .tables import show
from .traffic import Caller, new_session

# No model takes ten times an agent's 275 KB, so the usual size here is an ordinary conversation's.
SIZES = {"Small": questions, "47 KB": partial(turns, messages=8), "470 KB": partial(turns, messages=180)}
LONG_CONTEXT = {"openai": {"model": "openai/gpt-6.2-sol"}, "ollama": {"context": 131_072}}


@click.command()
@click.option("--format", "formats", type=click.Choice(FORMATS), multiple=True, default=FORMATS)
@click.option("--provider", "names", type=click.Choice(list(MODELS)), multiple=True, default=list(MODELS))
@click.option("--seconds", default=0.7, show_default=True, help="Spent on each figure.")
def main(formats, names, seconds):
    """A stream has 200 chunks, 2 ms apart. Every reply is checked, and so is its row in the ledger."""
    rows = []
    for name in names:
        for format in formats:
            with Stage() as stage:
                settings = engine(name, stage.providers()[name]) | LONG_CONTEXT.get(name, {})
                server = stage.proxy({name: settings})
                callers = [
                    Caller(server, format, "auto", stream, prompts, connections=8)
                    for stream in (False, True)
                    for prompts in SIZES.values()
                ]
                first = uvloop.run(_measure(callers, seconds))
                server.check_ledger([id for caller in callers for id in caller.calls])
                figures = [f"{caller.milliseconds:.1f}" for caller in callers]
                rows.append(
                    [f"{format} to {name}", *figures, f"{first:.2f} s", f"{server.megabytes():.0f} MB"]
                )
    columns = ["", *SIZES, *(f"{size}, streamed" for size in SIZES), "First call", "Memory after"]
    show("CPU milliseconds per request", columns, rows)


async def _measure(callers, seconds):
    """Returns how long the new proxy's first call took."""
    async with new_session() as session:
        began = time.perf_counter()
        await callers[0].call(session, next(callers[0].bodies[0]))
        first = time.perf_counter() - began
        for caller in callers:
            await caller.call(session, next(caller.bodies[0]))
            await caller.measure(session, seconds)
        return first
