"""Pointing Codex at a proxy, which takes settings: no variable gives it another address.

A Codex that we start gets them as options. One that a script starts by its path, through npx or through
its SDK finds them in the run's CODEX_HOME, a mirror of the user's own folder.
"""

import json
import shutil
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from router.agents.wiring import FOLDER_PREFIX, PROVIDER, Changes, Link

_SETTINGS = "config.toml"
"""A profile's file ends with this name too."""
_SCRATCH = ("tmp", "shell_snapshots", "app-server-control", "app-server-daemon")
"""Not mirrored. Codex makes the first two anew, which shows that the mirror was used. The others lead to
its background server, which has the user's own provider."""
_OWN_HOME = ".own-home"
"""In the mirror, a link to the folder that it mirrors."""


def settings_lines(link: Link) -> list[str]:
    return [f"model_provider={_toml(PROVIDER)}", f"model_providers.{PROVIDER}={_toml(_provider(link))}"]


def options(link: Link, environ: Mapping[str, str]) -> list[str]:
    lines = settings_lines(link)
    if mirror := _mirror_in(environ):
        # For any Codex that this one starts in turn.
        lines.append(f"shell_environment_policy.set.CODEX_HOME={_toml(str(mirror))}")
    return [word for line in lines for word in ("-c", line)]


def variables(environ: Mapping[str, str]) -> Changes:
    """With the options, it needs no mirror."""
    if not _mirror_in(environ):
        return {}
    home = _own_home(environ)
    return {"CODEX_HOME": None if home == _own_home({}) else str(home)}


@contextmanager
def mirrored_home(link: Link, environ: Mapping[str, str], folder: Path) -> Iterator[Path]:
    """Links to all that is in the user's folder, but copies of its settings, which name the proxy."""
    home, written = _own_home(environ), {}
    mirror = Path(tempfile.mkdtemp(dir=folder, prefix=FOLDER_PREFIX))
    try:
        (mirror / _OWN_HOME).symlink_to(home)
        for name in {_SETTINGS, *(entry.name for entry in home.glob("*"))} - {_OWN_HOME, *_SCRATCH}:
            if name.endswith(_SETTINGS):
                written[name] = _leading_to(link, home / name)
                (mirror / name).write_bytes(written[name])
            else:
                (mirror / name).symlink_to(home / name)
        yield mirror
    finally:
        # After a failure the mirror stays, with whatever could not be moved.
        with suppress(OSError):
            _take_down(mirror, home, written)


def _take_down(mirror: Path, home: Path, written: Mapping[str, bytes]) -> None:
    had_databases = any(home.glob("*.sqlite"))
    made = [
        entry
        for entry in mirror.iterdir()
        if not entry.is_symlink()
        and not (entry.name in written and entry.read_bytes() == written[entry.name])
    ]
    for entry in made:
        if entry.name.endswith(_SETTINGS):
            # Our provider must not outlive the run in the user's own settings.
            _keep(entry, home / f"{entry.name}.from-run")
        # Half of one database must not be laid over another.
        elif entry.name not in _SCRATCH and not (had_databases and ".sqlite" in entry.name):
            _keep(entry, home / entry.name)
    shutil.rmtree(mirror)
    if made:
        # Codex resumes a session from the path under which it began.
        mirror.symlink_to(home)


def _keep(made: Path, place: Path) -> None:
    """What Codex made in the mirror, such as its first session or a new login."""
    place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if made.is_dir() and not made.is_symlink() and place.is_dir():
        for entry in made.iterdir():
            _keep(entry, place / entry.name)
    else:
        shutil.move(made, place)


def _mirror_in(environ: Mapping[str, str]) -> Path | None:
    home = environ.get("CODEX_HOME", "")
    return Path(home) if FOLDER_PREFIX in home and Path(home, _OWN_HOME).is_symlink() else None


def _own_home(environ: Mapping[str, str]) -> Path:
    if mirror := _mirror_in(environ):
        return (mirror / _OWN_HOME).readlink()
    return Path(environ.get("CODEX_HOME") or Path.home() / ".codex").absolute()


def _provider(link: Link) -> dict[str, str]:
    return {
        "name": PROVIDER,
        "base_url": f"{link.url}/v1",
        "env_key": "ROUTER_API_KEY",
        "wire_api": "responses",
    }


def _leading_to(link: Link, file: Path) -> bytes:
    try:
        own = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.exists() else {}
        providers = {**own.get("model_providers", {}), PROVIDER: _provider(link)}
        features = {**own.get("features", {}), "daemon_auto_start": False}
        settings = own | {"model_provider": PROVIDER, "model_providers": providers, "features": features}
        return "".join(f"{_toml(name)} = {_toml(value)}\n" for name, value in settings.items()).encode()
    except OSError, ValueError, TypeError, RecursionError:
        # Not TOML, so that Codex stops and shows it: it must run neither past the proxy nor past these.
        return f"budget-router cannot read {file}; mend it, or start Codex as `codex`\n".encode(
            errors="replace"
        )


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_toml(name)} = {_toml(each)}' for name, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
    return str(value)
