"""The options and argument types that commands share."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
import msgspec

from router.errors import Forbidden
from router.types import Label, Labels

LONGEST_LABEL = 200
INSIDE_EXEC = "ROUTER_EXEC"
"""Set for the programs that `route exec` runs."""
WANTS_JSON = "router.json"


def _use_config(context: click.Context, parameter: click.Parameter, path: Path | None) -> None:
    # In the environment, so that workers and hooks read the same file.
    if path:
        os.environ["ROUTER_CONFIG"] = str(path.expanduser().absolute())


def _want_json(context: click.Context, parameter: click.Parameter, wanted: bool) -> bool:
    """A group's --json holds for its subcommand."""
    context.meta[WANTS_JSON] = wanted = wanted or context.meta.get(WANTS_JSON, False)
    return wanted


def common[F: Callable[..., Any]](function: F) -> F:
    """--config, and --json as the parameter `as_json`."""
    config = click.option(
        "--config",
        type=click.Path(path_type=Path),
        callback=_use_config,
        expose_value=False,
        help="The settings file.",
    )
    return config(
        click.option("--json", "as_json", is_flag=True, callback=_want_json, help="Print JSON.")(function)
    )


def parse_label(text: str) -> str:
    if not text.strip() or len(text) > LONGEST_LABEL or not text.isprintable():
        raise ValueError(f"a label is 1 to {LONGEST_LABEL} printable characters")
    return text.strip()


def labelled(*names: Label) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """An option for each label, gathered into the parameter `labels`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def gathered(*arguments: Any, **options: Any) -> Any:
            labels = Labels(**{name: options.pop(name) for name in names})
            return function(*arguments, labels=labels, **options)

        for name in reversed(names):
            click.option(f"--{name}", type=parse_label, metavar="NAME", help=f"The {name}.")(gathered)
        return gathered

    return decorate


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def refuse_inside_exec() -> None:
    """An agent will try whatever an error message suggests."""
    if os.environ.get(INSIDE_EXEC):
        raise Forbidden(
            "A budget cannot be loosened from inside a run. Ask its owner to, in another terminal."
        )
