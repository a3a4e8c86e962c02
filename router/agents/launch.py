"""Starting an agent with its own set-up, whether it is the run's command or something that command starts.

For the second, the run's PATH begins with a stand-in for each agent, which runs this module.
"""

import os
import shlex
import shutil
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

from router.agents import claude_code, codex
from router.agents.run import outer_terms
from router.agents.setups import agent_variables
from router.agents.wiring import FOLDER_PREFIX, Link, changed, search_path
from router.clients.agents import Agent
from router.errors import RouterError
from router.types import Secret

AGENTS: tuple[Agent, ...] = get_args(Agent)

_PACKAGES: dict[str, Agent] = {
    "@anthropic-ai/claude-code": "claude",
    "@openai/codex": "codex",
    "@google/gemini-cli": "gemini",
    "opencode-ai": "opencode",
}
_PACKAGE_RUNNERS = ("npx", "bunx", "pnpx")


def find_agent(command: list[str]) -> tuple[Agent, int] | None:
    """The agent that this command is, and where its own arguments start."""
    program = Path(command[0]).name
    for agent in AGENTS:
        if program.partition(".")[0] == agent and Path(program).suffix in ("", ".js", ".exe"):
            return agent, 1
    if program in _PACKAGE_RUNNERS:
        for place, word in enumerate(command[1:], 2):
            if not word.startswith("-"):
                package = word[:1] + word[1:].partition("@")[0]
                return (_PACKAGES[package], place) if package in _PACKAGES else None
    return None


def prepared(
    command: list[str], link: Link, environ: Mapping[str, str], folder: Path
) -> tuple[list[str], dict[str, str]]:
    """The command and its environment, with an agent's own set-up if it is one."""
    found = find_agent(command)
    if found is None:
        return command, dict(environ)
    agent, start = found
    changes, arguments = agent_variables(agent, link, environ), command[start:]
    if agent == "claude":
        arguments = claude_code.with_settings(arguments, changes, environ, folder)
    elif agent == "codex":
        arguments = [*codex.options(link, environ), *arguments]
    return [*command[:start], *arguments], changed(environ, changes)


def real_path(environ: Mapping[str, str]) -> str:
    """PATH without any run's stand-ins."""
    return os.pathsep.join(place for place in search_path(environ) if FOLDER_PREFIX not in place)


def path_with_stand_ins(link: Link, environ: Mapping[str, str], folder: Path) -> str:
    path, stand_ins = real_path(environ), folder / "bin"
    stand_ins.mkdir()
    for agent in AGENTS:
        if real := shutil.which(agent, path=path):
            facts = (str(folder), "login" if link.takes_login else "key", str(Path(real).absolute()))
            launcher = shlex.join([sys.executable, "-P", "-m", "router.agents.launch", *facts])
            (stand_ins / agent).write_bytes(os.fsencode(f'#!/bin/sh\nexec {launcher} "$@"\n'))
            (stand_ins / agent).chmod(0o700)
    return os.pathsep.join([str(stand_ins), path])


def _stand_in(folder: str, auth: str, *command: str) -> None:
    environ = os.environ
    url, key = environ.get("ROUTER_URL"), environ.get("ROUTER_API_KEY")
    if not url or not key:
        sys.exit(
            f"Error: inside a run, {Path(command[0]).name} needs ROUTER_URL and ROUTER_API_KEY; pass them on."
        )
    try:
        link = Link(url, Secret(key), auth == "login", outer_terms(environ).wait)
        arguments, environment = prepared(list(command), link, environ, Path(folder))
    except RouterError as error:
        sys.exit(f"Error: {error}")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(arguments[0], arguments, environment)


if __name__ == "__main__":
    _stand_in(*sys.argv[1:])
