"""The shell command by which Claude Code runs a hook."""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from router.config.home import command

_OURS = re.compile(
    r"""(?:ROUTER_\w+=(?:[^\s'"]|'[^']*'|"'")+ )*"""
    r"""(?:(?:[^\s'";|&]|'[^']*'|"'")+ (?:-P )?-m router(?: hook|\.agents\.hooks)"""
    r"""|(?:[^\s;|&]*/)?(?:route|budget-router) hook) \w+"""
)


def hook_command(name: str, environ: Mapping[str, str] = os.environ) -> str:
    """It needs nothing on PATH, and finds the same ledger when Claude Code starts from an editor."""
    places = {
        variable: str(Path(environ[variable]).expanduser().absolute())
        for variable in ("ROUTER_HOME", "ROUTER_CONFIG")
        if environ.get(variable)
    }
    defaults = [
        f"{variable}=${{{variable}:-{shlex.quote(value)}}}"
        for variable, value in {**places, "ROUTER_COMMAND": command()}.items()
    ]
    # Without -P, a package called `router` in the user's project would be run in place of this one.
    return " ".join([*defaults, shlex.join([sys.executable, "-P", "-m", "router.agents.hooks", name])])


def is_ours(entry: object) -> bool:
    """Whether a hook or status line in the settings runs one of ours, and nothing else."""
    text = entry.get("command") if isinstance(entry, dict) else None
    return isinstance(text, str) and _OURS.fullmatch(text.strip()) is not None
