"""`route hook`."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import click

from router.agents.hooks.answers import fail, run
from router.cli.options import common, print_json, refuse_inside_exec
from router.errors import SettingsError
lazy from router.agents.hooks.install import Outcome, claude_folder, install, uninstall


class _Hook(click.Command):
    """A command that Claude Code runs, so even wrong usage must not end with status 2."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            ctx.exit(fail(str(self.name), error))


@click.group()
@common
def hook(as_json: bool) -> None:
    """Hooks for Claude Code, with or without the proxy. Start with `install`."""


@hook.command(cls=_Hook)
@common
def guard(as_json: bool) -> None:
    """Ask before a new sub-agent from 90% of a budget, and block it at 100%, unless it would be free.

    Claude Code runs this as a PreToolUse hook.
    """
    sys.exit(run("guard"))


@hook.command(cls=_Hook)
@common
def record(as_json: bool) -> None:
    """Book the usage in a session's transcript that is not in the ledger yet.

    Claude Code runs this as a Stop hook.
    """
    sys.exit(run("record", as_json=as_json))


@hook.command(cls=_Hook)
@common
def statusline(as_json: bool) -> None:
    """Print Claude Code's status line: the mode, the engine that last answered, and the fullest budget."""
    sys.exit(run("statusline", as_json=as_json))


@hook.command(cls=_Hook)
@common
def budget(as_json: bool) -> None:
    """Answer /budget in Claude Code, with no call to a model."""
    sys.exit(run("budget"))


_settings_option = click.option(
    "--settings",
    "file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Claude Code's settings file, such as .claude/settings.local.json for one project. "
    "[default: ~/.claude/settings.json]",
)


@hook.command("install")
@_settings_option
@common
def install_hooks(file: Path | None, as_json: bool) -> None:
    """Add the hooks, the status line and /budget to Claude Code. Your own settings are kept."""
    _edit(file, lambda path: install(path, os.environ), "The hooks are installed.", as_json)


@hook.command("uninstall")
@_settings_option
@common
def uninstall_hooks(file: Path | None, as_json: bool) -> None:
    """Take out what `install` added, and nothing else."""
    refuse_inside_exec()
    _edit(file, uninstall, "The hooks are out.", as_json)


def _edit(file: Path | None, change: Callable[[Path], Outcome], done: str, as_json: bool) -> None:
    file = (file.expanduser() if file else claude_folder(os.environ) / "settings.json").absolute()
    try:
        changed, notes = change(file)
    except OSError as error:
        raise SettingsError(
            f"{error.filename or file}: {error.strerror}; mend that, or name another file with --settings"
        ) from None
    if as_json:
        print_json({"settings": str(file), "changed": list(map(str, changed)), "notes": notes})
    else:
        summary = f"Changed {' and '.join(map(str, changed))}." if changed else f"{file} needed no change."
        click.echo("\n".join([f"{done} {summary}", *notes]))
