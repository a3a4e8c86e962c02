"""`route init`."""

import os
import shutil
import sys
from pathlib import Path

import click
lazy from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from router.cli.options import common, print_json
from router.config import matrix, settings
from router.config.engines import OLLAMA
from router.config.home import command, home_folder, make_home, proxy_key, shipped
from router.config.prices import PriceBook
from router.decide.roster import described
from router.engines import ollama
from router.errors import SettingsError
from router.types import Offer
lazy from router.cli.terminal import console


@click.command()
@click.option("--pull/--no-pull", default=None, help="Download Ollama's model, or do not, without asking.")
@common
def init(pull: bool | None, as_json: bool) -> None:
    """Write settings for you to edit, and offer to download Ollama's model. No file is overwritten."""
    home = make_home(home_folder(os.environ))
    file = Path(os.environ.get("ROUTER_CONFIG") or home / settings.FILE_NAME).expanduser()
    files = {file: settings.FILE_NAME, file.with_name(matrix.FILE_NAME): matrix.FILE_NAME}
    written = [path for path, name in files.items() if _copy_unless_there(name, path)]
    proxy_key(home, os.environ)

    def say(text: str) -> None:
        click.echo(text, err=as_json)

    for path in files:
        say(f"{'Wrote' if path in written else 'Kept'} {path}")
    own, pulled = settings.load_settings(), []
    for engine in own.engines.values():
        if engine.engine.provider == OLLAMA:
            offer = described(engine, engine.model, PriceBook(own))
            found = ollama.survey(offer, context=engine.context)
            if found.pullable and (pull if pull is not None else _agrees_to_pull(offer)):
                _pull(offer)
                pulled.append(offer.bare_model)
            elif problem := found.offer.engine.missing or found.offer.engine.note:
                say(f"{engine.engine.name}: {problem}")
    say(f"Next, set the key of each engine that you use, and run `{command()} doctor`.")
    if as_json:
        print_json({"settings": str(file), "written": list(map(str, written)), "pulled": pulled})


def _copy_unless_there(name: str, path: Path) -> bool:
    if path.exists():
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(shipped(name), path)
    except OSError as error:
        raise SettingsError(f"{path}: cannot be written ({error.strerror}); choose another place") from None
    return True


def _agrees_to_pull(offer: Offer) -> bool:
    question = f"Ollama does not have {offer.bare_model}. Download it now?"
    return sys.stdin.isatty() and click.confirm(question, default=True, err=True)


def _pull(offer: Offer) -> None:
    columns = TextColumn(offer.bare_model, markup=False), BarColumn(), DownloadColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console(stderr=True)) as progress:
        task = progress.add_task("", total=None)
        for _, done, total in ollama.pull(offer):
            progress.update(task, completed=done, total=total or None)
