"""The `route` command. A command's module is imported only when it runs, so that quick ones stay quick."""

import atexit
import gc
import logging
import os
import sys
from difflib import get_close_matches
from importlib import import_module
from io import TextIOWrapper
from typing import Any

import click

from router.cli.options import WANTS_JSON, print_json
from router.config.home import command
from router.errors import RouterError

COMMANDS = {
    "serve": "serve",
    "exec": "exec",
    "task": "task",
    "status": "status",
    "budget": "budget",
    "mode": "budget",
    "report": "report",
    "dashboard": "dashboard",
    "advise": "advise",
    "estimate": "estimate",
    "jobs": "jobs",
    "record": "record",
    "export": "export",
    "import": "import_",
    "init": "init",
    "doctor": "doctor",
    "engines": "engines",
    "prices": "prices",
    "env": "env",
    "hook": "hook",
    "keys": "keys",
    "ledger": "ledger",
}
"""Each command, and the module that has it."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        members = vars(import_module(f"router.cli.{COMMANDS[cmd_name]}")).values()
        return next(m for m in members if isinstance(m, click.Command) and m.name == cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The shared options may come before the command, and what names no command is a task."""
        first = 0
        while first < len(args) and (args[first] == "--json" or args[first].startswith("--config")):
            first += 2 if args[first] == "--config" else 1
        word = args[first] if first < len(args) else "--help"
        if word in COMMANDS:
            args = [word, *args[:first], *args[first + 1 :]]
        elif word in ("--help", "-h", "help", "--version"):
            args = [*args[first + 1 : first + 2], "--help"] if word == "help" else [word]
        else:
            refuse_mistyped_command(word)
            args = ["task", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RouterError as error:
            click.echo(f"Error: {error}", err=True)
            if ctx.meta.get(WANTS_JSON):
                print_json({"error": {"code": error.code, "message": str(error)}})
            ctx.exit(error.exit_status)


def refuse_mistyped_command(word: str) -> None:
    close = get_close_matches(word.lower(), COMMANDS, n=1, cutoff=0.7) if word.isalpha() else None
    if close and len(word) < 20:
        raise click.UsageError(
            f"There is no command {word!r}; did you mean {close[0]!r}? "
            f"If it is a task, run `{command()} task {word}`."
        )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="budget-router")
def route() -> None:
    """One endpoint for every AI agent: routes by task and budget, and never passes a hard cap.

    Start the proxy with `serve`, run an agent through it with `exec`, or give a task in quotes to see
    where it would go.
    """


def main() -> None:
    # The classifier's sums are tiny, and starting a thread for each core takes longer than they do.
    if "exec" not in sys.argv:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Little of what is made here is cyclic garbage, and looking for it took a quarter of a command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A terminal shows what its locale can.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    route(prog_name=command())
