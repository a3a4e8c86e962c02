"""`route hook`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from router.agents.hooks.events import HookEvent, read_event
from router.agents.hooks.proxy import Proxy, proxy_in_use
from router.cli.options import common, print_json, refuse_inside_exec
from router.errors import RouterError, SettingsError

if TYPE_CHECKING:
    from router.agents.hooks.install import Outcome

FAILED = 1
"""Claude Code shows this failure and carries on. At status 2 it would block the tool, or refuse to stop."""


class _Hook(click.Command):
    """A command that Claude Code runs. Every failure is one line, and none has status 2."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with self._failing_safely(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with self._failing_safely(ctx):
            return super().invoke(ctx)

    @contextmanager
    def _failing_safely(self, ctx: click.Context) -> Iterator[None]:
        try:
            yield
        except (RouterError, OSError, click.UsageError) as error:
            # Of a status line that fails, Claude Code shows nothing at all.
            is_line = self.name == "statusline"
            click.echo(f"budget-router: {' '.join(str(error).split())}", err=not is_line)
            ctx.exit(0 if is_line else FAILED)


def _situation() -> tuple[HookEvent, Proxy | None]:
    event = read_event(b"" if sys.stdin.isatty() else sys.stdin.buffer.read())
    return event, proxy_in_use(os.environ, event.session_id)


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
    from router.agents.hooks.guard import guard

    print_json(guard(*_situation(), os.environ))


@hook.command(cls=_Hook)
@common
def record(as_json: bool) -> None:
    """Book the usage in a session's transcript that is not in the ledger yet.

    Claude Code runs this as a Stop hook.
    """
    from router.agents.hooks.record import record

    booked = record(*_situation(), os.environ)
    if as_json:
        from router.store.calls import call_json

        print_json([call_json(call) for call in booked])


@hook.command(cls=_Hook)
@common
def statusline(as_json: bool) -> None:
    """Print Claude Code's status line: the mode, the engine that last answered, and the fullest budget."""
    from router.agents.hooks.views import status_line

    if as_json:
        print_json({"line": status_line(*_situation(), {**os.environ, "NO_COLOR": "1"})})
    else:
        click.echo(status_line(*_situation(), os.environ), color=True)


@hook.command(cls=_Hook)
@common
def budget(as_json: bool) -> None:
    """Answer /budget in Claude Code, with no call to a model."""
    from router.agents.hooks.views import budget_text

    try:
        text = budget_text(*_situation(), os.environ)
    except RouterError as error:
        text = f"budget-router: {error}"
    print_json({"decision": "block", "reason": text})


_settings_option = click.option(
    "--settings",
    "file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Claude Code's settings file, such as .claude/settings.local.json for one project. "
    "[default: ~/.claude/settings.json]",
)


@hook.command()
@_settings_option
@common
def install(file: Path | None, as_json: bool) -> None:
    """Add the hooks, the status line and /budget to Claude Code. Your own settings are kept."""
    from router.agents.hooks.install import install

    _edit(file, lambda path: install(path, os.environ), "The hooks are installed.", as_json)


@hook.command()
@_settings_option
@common
def uninstall(file: Path | None, as_json: bool) -> None:
    """Take out what `install` added, and nothing else."""
    from router.agents.hooks.install import uninstall

    refuse_inside_exec()
    _edit(file, uninstall, "The hooks are out.", as_json)


def _edit(file: Path | None, change: Callable[[Path], "Outcome"], done: str, as_json: bool) -> None:
    from router.agents.hooks.install import claude_folder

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
