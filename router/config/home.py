"""Where the user's files are, and the proxy's own key."""

import os
import secrets
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

from router.errors import SettingsError
from router.types import Secret


def home_folder(environ: Mapping[str, str]) -> Path:
    chosen = environ.get("ROUTER_HOME")
    return (
        Path(chosen).expanduser().absolute() if chosen else user_data_path("budget-router", appauthor=False)
    )


def make_home(home: Path) -> Path:
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SettingsError(
            f"{home}: cannot be made ({error.strerror}); set ROUTER_HOME to a folder that you can write to"
        ) from None
    return home


def shipped(name: str) -> Path:
    """A default settings file: inside an installed package, or at the top of a checkout."""
    here = Path(__file__).parent
    return here / name if (here / name).exists() else here.parent.parent / name


def key_file(home: Path) -> Path:
    return home / "api-key"


def known_proxy_key(home: Path, environ: Mapping[str, str]) -> Secret | None:
    key = environ.get("ROUTER_API_KEY", "").strip()
    if not key:
        with suppress(FileNotFoundError, NotADirectoryError):
            key = key_file(home).read_text(encoding="utf-8-sig").strip()
    return Secret(key) if key else None


def proxy_key(home: Path, environ: Mapping[str, str]) -> Secret:
    """The owner's key, made on first use."""
    if not known_proxy_key(home, environ):
        # Linking a finished file into place lets two first starts agree on one key.
        with tempfile.NamedTemporaryFile("w", dir=make_home(home)) as draft, suppress(FileExistsError):
            print(f"sk-route-{secrets.token_urlsafe(32)}", file=draft, flush=True)
            os.link(draft.name, key_file(home))
    if key := known_proxy_key(home, environ):
        return key
    raise SettingsError(f"{key_file(home)}: the key file is empty; delete it, and a new key is made")


def command() -> str:
    """This program as the user typed it, for hints: Unix has a `route` of its own."""
    if typed := os.environ.get("ROUTER_COMMAND"):
        return typed
    program = Path(sys.argv[0])
    if program.name == "__main__.py" and program.parent.name == "router":
        return "python -m router"
    return "route" if program.name == "route" else "budget-router"
